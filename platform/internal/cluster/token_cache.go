package cluster

import (
	"crypto/sha256"
	"sync"
	"time"

	"github.com/appbahn/tunnel/protocol/token"
)

// maxCachedTokens bounds a generation against operators that sign every call anew.
const maxCachedTokens = 100_000

type digest = [sha256.Size]byte

// verifiedToken is what checking a signature proved.
type verifiedToken struct {
	claims token.Claims
	// signer is the fingerprint of the key that signed it, once that is known.
	signer string
}

// credential is one request's token.
type credential struct {
	verifiedToken
	digest digest
	// unverified is nil for a token from the cache.
	unverified *token.Unverified
}

func (c *credential) signedBy(fingerprint, publicKeyPEM string) bool {
	if c.signer == "" && fingerprint != "" {
		if key, err := token.ParsePublicKey([]byte(publicKeyPEM)); err == nil && c.unverified.Verify(key) == nil {
			c.signer = fingerprint
		}
	}
	return fingerprint != "" && c.signer == fingerprint
}

// tokenCache remembers good signatures in two generations, each as long as a
// token can live, so that old ones go without a sweep.
type tokenCache struct {
	mu                sync.RWMutex
	current, previous map[digest]verifiedToken
	began             time.Time
}

func newTokenCache() *tokenCache {
	return &tokenCache{current: map[digest]verifiedToken{}, began: time.Now()}
}

func (t *tokenCache) read(bearer string, now time.Time) (*credential, error) {
	c := &credential{digest: sha256.Sum256([]byte(bearer))}
	t.mu.RLock()
	known, ok := t.current[c.digest]
	if !ok {
		known, ok = t.previous[c.digest]
	}
	t.mu.RUnlock()
	if ok {
		c.verifiedToken = known
		return c, c.claims.CheckTime(now)
	}
	unverified, err := token.Parse(bearer, now)
	if err != nil {
		return nil, err
	}
	c.claims, c.unverified = unverified.Claims, unverified
	return c, nil
}

func (t *tokenCache) remember(c *credential) {
	if c.unverified == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.current) >= maxCachedTokens || time.Since(t.began) > token.MaxLifetime {
		t.current, t.previous, t.began = map[digest]verifiedToken{}, t.current, time.Now()
	}
	t.current[c.digest] = c.verifiedToken
}

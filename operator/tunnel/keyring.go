package tunnel

import (
	"cmp"
	"context"
	"crypto/rsa"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/backoff"
	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/token"
)

// maxNextKeyRefusals allows for a replica that has not yet seen the ack.
const maxNextKeyRefusals = 5

// keyring holds the key in use and rotates it. A next key is stored before the
// platform hears of it, and replaces the current one only after the platform
// has accepted a token that it signed. So the store always holds a key that
// works, and one question to the platform tells which.
type keyring struct {
	*Client
	current atomic.Pointer[rsa.PrivateKey]

	// mu is held across calls to the platform and the store.
	mu   sync.Mutex
	next *rsa.PrivateKey
}

func (k *keyring) fingerprint() string {
	if key := k.current.Load(); key != nil {
		return token.Fingerprint(&key.PublicKey)
	}
	return ""
}

func (k *keyring) load(ctx context.Context) error {
	stored, err := k.config.Keys.Load(ctx)
	if err == nil && stored.Current == nil {
		stored, err = k.storeNew(ctx, func(stored Keys, fresh *rsa.PrivateKey) Keys {
			return Keys{Current: cmp.Or(stored.Current, fresh), Next: stored.Next}
		})
	}
	if err != nil {
		return fmt.Errorf("load the cluster's key: %w", err)
	}
	k.current.Store(stored.Current)
	k.next = stored.Next
	return nil
}

func (k *keyring) storeNew(ctx context.Context, place func(stored Keys, fresh *rsa.PrivateKey) Keys) (Keys, error) {
	fresh, err := token.GenerateKey()
	if err != nil {
		return Keys{}, fmt.Errorf("generate a key: %w", err)
	}
	return k.config.Keys.Update(ctx, func(stored Keys) Keys { return place(stored, fresh) })
}

// rotate handles the rotate-key command. A repeat offers the same next key.
func (k *keyring) rotate(ctx context.Context, _ struct{}) (protocol.NextKey, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.settleLocked(ctx); err != nil {
		return protocol.NextKey{}, Retry(err)
	}
	stored, err := k.storeNew(ctx, func(stored Keys, fresh *rsa.PrivateKey) Keys {
		return Keys{Current: cmp.Or(stored.Current, k.current.Load()), Next: cmp.Or(stored.Next, fresh)}
	})
	if err != nil {
		return protocol.NextKey{}, fmt.Errorf("store the next key: %w", err)
	}
	k.next = stored.Next
	return protocol.NextKey{PublicKey: string(token.EncodePublicKey(&k.next.PublicKey))}, nil
}

// finishRotation runs once the ack of a rotation is stored.
func (k *keyring) finishRotation(ctx context.Context) {
	retry := backoff.Backoff{First: 250 * time.Millisecond, Cap: 30 * time.Second}
	for refusals := 0; refusals < maxNextKeyRefusals; {
		var promoted bool
		err := k.withSettledKey(ctx, func(*rsa.PrivateKey) error { promoted = k.next == nil; return nil })
		switch {
		case promoted || ctx.Err() != nil:
			return
		case err != nil:
			k.log.Warn("cannot finish the key rotation yet", "error", err)
		default:
			refusals++
		}
		if !backoff.Sleep(ctx, retry.Next(), nil) {
			return
		}
	}
	k.log.Warn("keeping the current key, as the platform did not take the next")
}

// withSettledKey calls use with the key that the platform knows, and keeps a
// rotation from retiring it meanwhile.
func (k *keyring) withSettledKey(ctx context.Context, use func(*rsa.PrivateKey) error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.settleLocked(ctx); err != nil {
		return err
	}
	return use(k.current.Load())
}

// settleLocked promotes the next key if the platform accepts it.
func (k *keyring) settleLocked(ctx context.Context) error {
	if k.next == nil {
		return nil
	}
	if k.current.Load() != k.next {
		_, err := k.api.check(ctx, k.next, 0)
		switch status := link.PlatformStatusOf(err); {
		case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusNotFound:
			return nil
		case err != nil:
			return fmt.Errorf("try the next key: %w", err)
		}
		k.current.Store(k.next)
	}
	if _, err := k.config.Keys.Update(ctx, k.promote); err != nil {
		return fmt.Errorf("store the rotated key: %w", err)
	}
	k.next = nil
	k.log.Info("rotated the key", "fingerprint", k.fingerprint())
	return nil
}

// promote leaves the store alone if another process has moved it on.
func (k *keyring) promote(stored Keys) Keys {
	if stored.Current == nil || (stored.Next != nil && stored.Next.Equal(k.next)) {
		return Keys{Current: k.next}
	}
	return stored
}

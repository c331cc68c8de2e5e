package cluster

import (
	"crypto/rsa"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol/token"
)

func newKey(t *testing.T) (*rsa.PrivateKey, publicKey) {
	private, err := token.GenerateKey()
	require.NoError(t, err)
	public, err := parseKey(string(token.EncodePublicKey(&private.PublicKey)))
	require.NoError(t, err)
	return private, public
}

func mint(t *testing.T, key *rsa.PrivateKey, instance string) string {
	now := time.Now()
	bearer, err := token.Mint(key, token.Claims{ClusterName: "prod", InstanceID: instance, IssuedAt: now, ExpiresAt: now.Add(token.MaxLifetime)})
	require.NoError(t, err)
	return bearer
}

// verify does what Authenticate does, and reports whether that needed no check of the signature.
func verify(t *testing.T, cache *tokenCache, bearer string, key publicKey) (cached bool) {
	credential, err := cache.read(bearer, time.Now())
	require.NoError(t, err)
	require.True(t, credential.signedBy(key.fingerprint, key.pem))
	cache.remember(credential)
	return credential.unverified == nil
}

func TestACachedTokenCountsOnlyForItsSignerAndUntilItExpires(t *testing.T) {
	private, key := newKey(t)
	_, other := newKey(t)
	synctest.Test(t, func(t *testing.T) {
		cache, bearer := newTokenCache(), mint(t, private, "pod")
		require.False(t, verify(t, cache, bearer, key))
		require.True(t, verify(t, cache, bearer, key))

		credential, err := cache.read(bearer, time.Now())
		require.NoError(t, err)
		require.False(t, credential.signedBy(other.fingerprint, other.pem), "the cluster's key was replaced")
		require.False(t, credential.signedBy("", ""), "the cluster has no next key")

		time.Sleep(time.Hour)
		_, err = cache.read(bearer, time.Now())
		require.Error(t, err)
	})
}

func TestTheCacheKeepsTwoGenerations(t *testing.T) {
	private, key := newKey(t)
	synctest.Test(t, func(t *testing.T) {
		cache := newTokenCache()
		time.Sleep(token.MaxLifetime)
		late := mint(t, private, "late")
		verify(t, cache, late, key)

		time.Sleep(time.Second)
		verify(t, cache, mint(t, private, "second"), key)
		require.Len(t, cache.current, 1)
		require.True(t, verify(t, cache, late, key), "a live token outlasts its generation")

		time.Sleep(token.MaxLifetime + time.Second)
		verify(t, cache, mint(t, private, "third"), key)
		require.Equal(t, 2, len(cache.current)+len(cache.previous), "the first generation is gone")
	})
}

func TestAFullGenerationEndsEarly(t *testing.T) {
	cache := newTokenCache()
	for i := range 2*maxCachedTokens + 1 {
		cache.remember(&credential{digest: digest{byte(i), byte(i >> 8), byte(i >> 16)}, unverified: &token.Unverified{}})
	}
	require.Equal(t, []int{1, maxCachedTokens}, []int{len(cache.current), len(cache.previous)})
}

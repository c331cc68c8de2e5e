package token_test

import (
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol/token"
)

const now = 1_800_000_000

// claims is loose so that a test can give a claim the wrong type, or nil to leave it out.
type claims map[string]any

func encode(text []byte) string { return base64.RawURLEncoding.EncodeToString(text) }

// sign builds a token without jwx, as another implementation of the operator would.
func sign(t testing.TB, key *rsa.PrivateKey, algorithm string, changes claims) string {
	t.Helper()
	all := claims{"iss": "prod", "sub": "instance", "jti": "1", "iat": now, "exp": now + 300}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	payload, err := json.Marshal(all)
	require.NoError(t, err)
	signed := encode([]byte(`{"alg":"`+algorithm+`","typ":"JWT"}`)) + "." + encode(payload)
	digest := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])
	require.NoError(t, err)
	return signed + "." + encode(signature)
}

func TestAMintedTokenIsPlainRS256(t *testing.T) {
	t.Parallel()
	key := newKey(t)
	want := token.Claims{ClusterName: "prod", InstanceID: "instance", IssuedAt: time.Unix(now, 0).UTC(), ExpiresAt: time.Unix(now+300, 0).UTC()}
	minted, err := token.Mint(key, want)
	require.NoError(t, err)

	parts := strings.Split(minted, ".")
	signature, err := base64.RawURLEncoding.DecodeString(parts[2])
	require.NoError(t, err)
	digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	require.NoError(t, rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, digest[:], signature))
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	require.NoError(t, err)
	require.Contains(t, string(payload), `"aud":"appbahn-tunnel"`)

	parsed, err := token.Parse(minted, want.IssuedAt)
	require.NoError(t, err)
	require.Equal(t, want, parsed.Claims)
	again, err := token.Mint(key, want)
	require.NoError(t, err)
	require.NotEqual(t, minted, again, "each token has its own jti")
}

func TestClaimRules(t *testing.T) {
	t.Parallel()
	key := newKey(t)
	for name, c := range map[string]struct {
		changes claims
		refusal string
	}{
		"no audience":            {},
		"our audience":           {changes: claims{"aud": "appbahn-tunnel"}},
		"our audience in a list": {changes: claims{"aud": []string{"appbahn-tunnel"}}},
		"an unknown claim":       {changes: claims{"zone": "eu"}},
		"fractional seconds":     {changes: claims{"iat": now + 0.5, "exp": now + 60.5}},
		"expired by the skew":    {changes: claims{"iat": now - 360, "exp": now - 60}},
		"early by the skew":      {changes: claims{"iat": now + 60, "exp": now + 360}},
		"another audience":       {claims{"aud": "kubernetes"}, "audience"},
		"an empty audience":      {claims{"aud": ""}, "audience"},
		"expired":                {claims{"iat": now - 361, "exp": now - 61}, "expired 1m1s ago"},
		"early":                  {claims{"iat": now + 61, "exp": now + 361}, "1m1s in the future"},
		"not before":             {claims{"nbf": now + 61}, "not valid yet"},
		"too long a life":        {claims{"exp": now + 301}, "lifetime is over 5m0s"},
		"a life of centuries":    {claims{"iat": 1, "exp": int64(1) << 40}, "lifetime"},
		"no iss":                 {claims{"iss": nil}, "needs the claims"},
		"no sub":                 {claims{"sub": nil}, "needs the claims"},
		"no jti":                 {claims{"jti": nil}, "needs the claims"},
		"no iat":                 {claims{"iat": nil}, "needs the claims"},
		"no exp":                 {claims{"exp": nil}, "needs the claims"},
		"a long sub":             {claims{"sub": strings.Repeat("x", 257)}, "longer than 256"},
		"a numeric iss":          {claims{"iss": 7}, "malformed"},
		"an oversize token":      {claims{"padding": strings.Repeat("x", 9000)}, "not a JWT"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			parsed, err := token.Parse(sign(t, key, "RS256", c.changes), time.Unix(now, 0))
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				return
			}
			require.NoError(t, err)
			require.NoError(t, parsed.Verify(&key.PublicKey))
		})
	}
}

func TestOnlyCompactRS256IsAccepted(t *testing.T) {
	t.Parallel()
	key := newKey(t)
	for _, algorithm := range []string{"none", "HS256", "RS512", "PS256", "ES256", "rs256", ""} {
		_, err := token.Parse(sign(t, key, algorithm, nil), time.Unix(now, 0))
		require.Error(t, err, algorithm)
	}
	for _, text := range []string{"", "..", "a.b.c", "e30.e30.", `{"payload":"a.b.c"}`, sign(t, key, "RS256", nil) + ".x"} {
		_, err := token.Parse(text, time.Unix(now, 0))
		require.Error(t, err, text)
	}
}

func TestVerifyNeedsTheSignersKeyAndTheSignedClaims(t *testing.T) {
	t.Parallel()
	key := newKey(t)
	good := strings.Split(sign(t, key, "RS256", nil), ".")
	other := strings.Split(sign(t, key, "RS256", claims{"iss": "staging"}), ".")
	for name, compact := range map[string]string{
		"another key":    sign(t, newKey(t), "RS256", nil),
		"changed claims": good[0] + "." + other[1] + "." + good[2],
		"no signature":   good[0] + "." + good[1] + ".",
	} {
		parsed, err := token.Parse(compact, time.Unix(now, 0))
		require.NoError(t, err, name)
		require.ErrorIs(t, parsed.Verify(&key.PublicKey), token.ErrSignature, name)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"alg":"RS256"}`, `{"iss":"a","sub":"b","jti":"c","iat":1800000000,"exp":1800000100}`)
	f.Add(`{"alg":"RS256","b64":false,"crit":["b64"]}`, `null`)
	f.Fuzz(func(t *testing.T, header, payload string) {
		parsed, err := token.Parse(encode([]byte(header))+"."+encode([]byte(payload))+".c2ln", time.Unix(now, 0))
		if err == nil {
			require.NotEmpty(t, parsed.ClusterName)
			require.WithinDuration(t, time.Unix(now, 0), parsed.ExpiresAt, token.MaxLifetime+token.MaxSkew)
		}
	})
}

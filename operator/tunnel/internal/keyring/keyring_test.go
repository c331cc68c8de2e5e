package keyring_test

import (
	"context"
	"crypto/rsa"
	"errors"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel/internal/keyring"
	"github.com/appbahn/tunnel/protocol"
)

type store struct {
	keys keyring.Keys
	err  error
}

func (s *store) Load(context.Context) (keyring.Keys, error) { return s.keys, nil }

func (s *store) Update(_ context.Context, change func(keyring.Keys) keyring.Keys) (keyring.Keys, error) {
	if s.err == nil {
		s.keys = change(s.keys)
	}
	return s.keys, s.err
}

// platform fails a number of checks with err, and accepts any key after that.
type platform struct {
	failures int
	err      error
	checks   int
}

func (p *platform) Check(context.Context, *rsa.PrivateKey, int) (protocol.CheckResponse, error) {
	p.checks++
	if p.checks <= p.failures {
		return protocol.CheckResponse{}, p.err
	}
	return protocol.CheckResponse{}, nil
}

var (
	errUnknownKey = &protocol.Problem{Status: http.StatusUnauthorized, Code: protocol.CodeUnauthenticated}
	errOutage     = errors.New("connection refused")
)

// rotating returns a keyring that has made its first key and begun a rotation.
func rotating(t *testing.T, p *platform) (*keyring.Keyring, *store) {
	s := &store{}
	keys := keyring.New(s, p, slog.New(slog.DiscardHandler))
	require.NoError(t, keys.Load(t.Context()))
	_, err := keys.BeginRotation(t.Context())
	require.NoError(t, err)
	require.Same(t, s.keys.Current, keys.Current())
	return keys, s
}

func TestHowARotationIsFinished(t *testing.T) {
	for name, c := range map[string]struct {
		platform platform
		checks   int
		rotated  bool
	}{
		"at once":                   {platform{}, 1, true},
		"once a replica catches up": {platform{failures: 4, err: errUnknownKey}, 5, true},
		"after a long outage":       {platform{failures: 1000, err: errOutage}, 1001, true},
		"despite a proxy's 401":     {platform{failures: 10, err: &protocol.Problem{Status: http.StatusUnauthorized}}, 11, true},
		"not if it stays unknown":   {platform{failures: 1000, err: errUnknownKey}, 5, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				keys, s := rotating(t, &c.platform)
				want := s.keys
				if c.rotated {
					want = keyring.Keys{Current: want.Next}
				}
				keys.FinishRotation(t.Context())
				require.Equal(t, c.checks, c.platform.checks)
				require.Equal(t, want, s.keys)
				require.Same(t, want.Current, keys.Current())
			})
		})
	}
}

func TestARepeatOffersTheSameKeyButNotWhileItsFateIsUnknown(t *testing.T) {
	p := &platform{failures: 2, err: errOutage}
	keys, s := rotating(t, p)
	before := s.keys
	_, err := keys.BeginRotation(t.Context())
	require.ErrorAs(t, err, &keyring.UnfinishedError{})
	require.ErrorIs(t, err, errOutage)

	p.err = errUnknownKey
	_, err = keys.BeginRotation(t.Context())
	require.NoError(t, err)
	require.Equal(t, before, s.keys)
}

func TestAnAcceptedKeyIsUsedEvenIfItCannotBeStored(t *testing.T) {
	keys, s := rotating(t, &platform{})
	next := s.keys.Next
	use := func(key *rsa.PrivateKey) error {
		require.Same(t, next, key)
		return nil
	}
	s.err = errors.New("the disk is full")
	require.ErrorIs(t, keys.WithKnownKey(t.Context(), use), s.err)
	require.Same(t, next, keys.Current())

	s.err = nil
	require.NoError(t, keys.WithKnownKey(t.Context(), use))
	require.Equal(t, keyring.Keys{Current: next}, s.keys)
}

// Package access decides who is an admin, and issues join tokens and admin tokens.
package access

import (
	"context"
	"crypto/subtle"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/appbahn/tunnel/platform/internal/apitoken"
	"github.com/appbahn/tunnel/platform/internal/audit"
	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol/admin"
)

// bootstrapName is the actor of the token that the platform was started with.
const bootstrapName = "admin"

const (
	consoleSessionLifetime = 12 * time.Hour
	// concurrentLookups is the share of the database pool that a flood of wrong tokens can hold.
	concurrentLookups = 2
	lookupTimeout     = 20 * time.Second
)

// Service checks and issues tokens.
type Service struct {
	store *store.Store
	// bootstrapHash is empty if the platform has no such token.
	bootstrapHash string
	lookups       *semaphore.Weighted
}

// New returns the service. An empty bootstrap token matches nothing.
func New(s *store.Store, bootstrapToken string) *Service {
	service := &Service{store: s, lookups: semaphore.NewWeighted(concurrentLookups)}
	if bootstrapToken != "" {
		service.bootstrapHash = apitoken.Hash(bootstrapToken)
	}
	return service
}

// Authenticate returns the holder of an admin token.
func (s *Service) Authenticate(ctx context.Context, secret string) (admin.Principal, error) {
	if secret == "" {
		return admin.Principal{}, refusal.Unauthenticated("the request has no admin token")
	}
	return s.holder(ctx, apitoken.Hash(secret))
}

// holder returns whose admin token has that hash, unless it is unknown, revoked or
// expired.
func (s *Service) holder(ctx context.Context, hash string) (admin.Principal, error) {
	if subtle.ConstantTimeCompare([]byte(hash), []byte(s.bootstrapHash)) == 1 {
		return admin.Principal{Name: bootstrapName, Role: admin.RoleAdmin}, nil
	}
	token, err := lookUp(ctx, s, hash, s.store.AdminTokenByHash)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return admin.Principal{}, refusal.Unauthenticated("the admin token is not known")
	case err != nil:
		return admin.Principal{}, err
	case token.RevokedAt != nil:
		return admin.Principal{}, refusal.Unauthenticated("the admin token was revoked")
	case token.ExpiresAt != nil && !token.ExpiresAt.After(time.Now()):
		return admin.Principal{}, refusal.Unauthenticated("the admin token has expired")
	}
	return admin.Principal{Name: token.Name, Role: token.Role}, nil
}

// lookUp runs a query for a caller who has proved nothing yet, within their share of the
// pool.
func lookUp[T any](ctx context.Context, s *Service, hash string, query func(context.Context, string) (T, error)) (found T, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if err := s.lookups.Acquire(ctx, 1); err != nil {
		return found, err
	}
	defer s.lookups.Release(1)
	return query(ctx, hash)
}

// SignIn trades an admin token for a console session, so that a browser never keeps the token.
func (s *Service) SignIn(ctx context.Context, adminToken string) (secret string, expires time.Time, err error) {
	adminToken = strings.TrimSpace(adminToken)
	principal, err := s.Authenticate(ctx, adminToken)
	if err != nil {
		return "", time.Time{}, err
	}
	secret, expires = apitoken.New("session"), dbtime.Now().Add(consoleSessionLifetime)
	session := &store.ConsoleSession{Hash: apitoken.Hash(secret), TokenHash: apitoken.Hash(adminToken), ExpiresAt: expires}
	return secret, expires, audit.Change(ctx, s.store, store.AuditEntry{Actor: principal.Name, Action: "console.sign-in"},
		func(tx *store.Store) error { return tx.CreateConsoleSession(ctx, session) })
}

// Principal returns who holds a console session, for as long as their token is good.
func (s *Service) Principal(ctx context.Context, secret string) (admin.Principal, error) {
	session, err := lookUp(ctx, s, apitoken.Hash(secret), s.store.ConsoleSession)
	if errors.Is(err, store.ErrNotFound) {
		return admin.Principal{}, refusal.Unauthenticated("the session has ended; sign in again")
	}
	if err != nil {
		return admin.Principal{}, err
	}
	return s.holder(ctx, session.TokenHash)
}

// SignOut ends a console session.
func (s *Service) SignOut(ctx context.Context, secret string) error {
	_, err := lookUp(ctx, s, apitoken.Hash(secret), func(ctx context.Context, hash string) (struct{}, error) {
		return struct{}{}, s.store.DeleteConsoleSession(ctx, hash)
	})
	return err
}

// TTL checks a ttlSeconds field and returns it as a duration.
func TTL(seconds int64) (time.Duration, error) {
	const tenYears = 10 * 365 * 24 * 60 * 60
	if seconds < 0 || seconds > tenYears {
		return 0, refusal.Invalid("ttlSeconds must be between 0 and %d, which is 10 years", tenYears)
	}
	return time.Duration(seconds) * time.Second, nil
}

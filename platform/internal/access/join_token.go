package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/appbahn/tunnel/platform/internal/apitoken"
	"github.com/appbahn/tunnel/platform/internal/audit"
	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/paging"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/platform/internal/uuidv7"
	"github.com/appbahn/tunnel/protocol/admin"
)

const maxJoinTokenUses = 1_000_000

// CreateJoinToken returns the only copy of the new token's secret.
func (s *Service) CreateJoinToken(ctx context.Context, actor string, request admin.JoinTokenRequest) (*admin.JoinToken, error) {
	ttl, err := TTL(request.TTLSeconds)
	if err := cmp.Or(err, cluster.ValidateLabels(request.Labels)); err != nil {
		return nil, err
	}
	if request.Uses < 0 || request.Uses > maxJoinTokenUses {
		return nil, refusal.Invalid("uses must be between 1 and %d", maxJoinTokenUses)
	}
	secret, now := apitoken.New("join"), dbtime.Now()
	row := store.JoinToken{
		ID: uuidv7.New(), Hash: apitoken.Hash(secret), Uses: cmp.Or(request.Uses, 1), Labels: map[string]string{},
		CreatedBy: actor, CreatedAt: now, ExpiresAt: now.Add(cmp.Or(ttl, 24*time.Hour)),
	}
	maps.Copy(row.Labels, request.Labels)
	entry := store.AuditEntry{
		Actor: actor, Action: "join-token.create", Target: row.ID, Detail: fmt.Sprintf("uses: %d, labels: %s", row.Uses, labels.FormatLabels(row.Labels)),
	}
	token := joinTokenView(row)
	token.Token = secret
	return &token, audit.Change(ctx, s.store, entry, func(tx *store.Store) error { return tx.CreateJoinToken(ctx, &row) })
}

// RevokeJoinToken stops further joins.
func (s *Service) RevokeJoinToken(ctx context.Context, actor, id string) (*admin.JoinToken, error) {
	var row *store.JoinToken
	err := audit.Change(ctx, s.store, store.AuditEntry{Actor: actor, Action: "join-token.revoke", Target: id}, func(tx *store.Store) (err error) {
		row, err = tx.RevokeJoinToken(ctx, id)
		return err
	})
	if err != nil {
		return nil, named("join token", id, err)
	}
	return new(joinTokenView(*row)), nil
}

// JoinTokens returns a page of join tokens.
func (s *Service) JoinTokens(ctx context.Context, page admin.Page) (*admin.List[admin.JoinToken], error) {
	rows, err := s.store.ListJoinTokens(ctx, page)
	return paging.Map(rows, joinTokenView), err
}

func joinTokenView(row store.JoinToken) admin.JoinToken {
	return admin.JoinToken{
		ID: row.ID, Uses: row.Uses, Used: row.Used, Labels: row.Labels, CreatedBy: row.CreatedBy,
		CreatedAt: row.CreatedAt.UTC(), ExpiresAt: row.ExpiresAt.UTC(), RevokedAt: dbtime.OrZero(row.RevokedAt),
	}
}

func named(what, name string, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return refusal.NotFound(what, name)
	}
	return err
}

package access

import (
	"context"
	"errors"
	"regexp"

	"github.com/appbahn/tunnel/platform/internal/apitoken"
	"github.com/appbahn/tunnel/platform/internal/audit"
	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/paging"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// tokenName has no colon, so that no admin can pass for one of the platform's own actors.
var tokenName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,127}$`)

// CreateAdminToken returns the only copy of the new token's secret.
func (s *Service) CreateAdminToken(ctx context.Context, actor string, request admin.TokenRequest) (*admin.Token, error) {
	ttl, err := TTL(request.TTLSeconds)
	switch {
	case err != nil:
		return nil, err
	case !tokenName.MatchString(request.Name):
		return nil, refusal.Invalid("name %.80q must be 1 to 128 letters, digits and inner . _ @ -", request.Name)
	case request.Role != admin.RoleAdmin && request.Role != admin.RoleViewer:
		return nil, refusal.Invalid("role must be viewer or admin, not %.40q", request.Role)
	}
	secret := apitoken.New("admin")
	row := store.AdminToken{Name: request.Name, Hash: apitoken.Hash(secret), Role: request.Role, CreatedBy: actor, CreatedAt: dbtime.Now()}
	if ttl > 0 {
		row.ExpiresAt = new(row.CreatedAt.Add(ttl))
	}
	err = store.ErrExists
	if row.Name != bootstrapName {
		err = audit.Change(ctx, s.store, store.AuditEntry{Actor: actor, Action: "admin-token.create", Target: row.Name, Detail: string(row.Role)},
			func(tx *store.Store) error { return tx.CreateAdminToken(ctx, &row) })
	}
	if errors.Is(err, store.ErrExists) {
		return nil, refusal.New(protocol.CodeConflict,
			"the name %s is taken; a name is never used twice, so that the audit trail stays clear", row.Name)
	}
	token := adminTokenView(row)
	token.Token = secret
	return &token, err
}

// RevokeAdminToken also ends the token's console sessions.
func (s *Service) RevokeAdminToken(ctx context.Context, actor, name string) (*admin.Token, error) {
	var row *store.AdminToken
	err := audit.Change(ctx, s.store, store.AuditEntry{Actor: actor, Action: "admin-token.revoke", Target: name}, func(tx *store.Store) (err error) {
		row, err = tx.RevokeAdminToken(ctx, name)
		return err
	})
	if err != nil {
		return nil, named("admin token", name, err)
	}
	return new(adminTokenView(*row)), nil
}

// AdminTokens returns a page of named tokens.
func (s *Service) AdminTokens(ctx context.Context, page admin.Page) (*admin.List[admin.Token], error) {
	rows, err := s.store.ListAdminTokens(ctx, page)
	return paging.Map(rows, adminTokenView), err
}

func adminTokenView(row store.AdminToken) admin.Token {
	return admin.Token{
		Name: row.Name, Role: row.Role, CreatedBy: row.CreatedBy, CreatedAt: row.CreatedAt.UTC(),
		ExpiresAt: dbtime.OrZero(row.ExpiresAt), RevokedAt: dbtime.OrZero(row.RevokedAt),
	}
}

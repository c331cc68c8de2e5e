package platform_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (p *replica) namedToken(name string, role admin.Role) string {
	p.t.Helper()
	return must(p.admin.CreateAdminToken(p.ctx, admin.TokenRequest{Name: name, Role: role}))(p.t).Token
}

// actor is the name that the platform's own admin token acts under.
func (p *replica) actor() string {
	p.t.Helper()
	return must(p.admin.Info(p.ctx))(p.t).Principal.Name
}

func TestEveryAdminCallNeedsAnAdminToken(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		joinToken := must(p.admin.CreateJoinToken(p.ctx, admin.JoinTokenRequest{}))(t).Token
		for _, authorization := range []string{"", "Bearer ", adminToken, "Bearer " + adminToken + "x", "Bearer " + o.bearer, "Bearer " + joinToken} {
			for _, call := range operationsBelow(admin.BasePath, "prod") {
				p.call(call.method, call.path, "{}", withHeader("Authorization", authorization)).refused(http.StatusUnauthorized, protocol.CodeUnauthenticated)
			}
		}
	})
}

func TestAViewerReadsEverythingAndChangesNothing(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		p.approved("prod")
		viewer := p.namedToken("dashboard", admin.RoleViewer)
		require.Equal(t, admin.Principal{Name: "dashboard", Role: admin.RoleViewer}, must(p.clientWith(viewer).Info(p.ctx))(t).Principal)
		for _, call := range operationsBelow(admin.BasePath, "prod") {
			reply := p.call(call.method, call.path, "{}", withBearer(viewer))
			if call.method == http.MethodGet {
				require.Equal(t, p.call(call.method, call.path, nil, withBearer(adminToken)).status, reply.status, call)
			} else {
				reply.refused(http.StatusForbidden, protocol.CodeForbidden, "viewer")
			}
		}
	})
}

func TestARevokedAdminTokenStopsAtOnceOnEveryReplica(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		client := a.clientWith(b.namedToken("ci", admin.RoleAdmin))
		require.Equal(t, "ci", must(client.CreateJoinToken(a.ctx, admin.JoinTokenRequest{}))(t).CreatedBy)
		revoked := must(b.admin.RevokeAdminToken(b.ctx, "ci"))(t)
		requireProblem(t, errorOf(client.Info(a.ctx)), http.StatusUnauthorized, protocol.CodeUnauthenticated)
		require.False(t, revoked.RevokedAt.IsZero())
		require.Equal(t, []admin.Token{*revoked}, must(a.admin.ListAdminTokens(a.ctx, admin.Page{}))(t).Items)
	})
}

func TestAnAdminTokenExpires(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		client := p.clientWith(must(p.admin.CreateAdminToken(p.ctx, admin.TokenRequest{Name: "ci", Role: admin.RoleAdmin, TTLSeconds: 1}))(t).Token)
		eventually(t, "it is refused", func() bool { return errorOf(client.Info(p.ctx)) != nil })
		requireProblem(t, errorOf(client.Info(p.ctx)), http.StatusUnauthorized, protocol.CodeUnauthenticated)
	})
}

func TestATokensNameStandsForOneActorForEver(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		p.namedToken("ci", admin.RoleAdmin)
		must(p.admin.RevokeAdminToken(p.ctx, "ci"))(t)
		create := func(name string, role admin.Role) reply {
			return p.callAdmin(http.MethodPost, "/admin-tokens", admin.TokenRequest{Name: name, Role: role})
		}
		create("ci", admin.RoleViewer).refused(http.StatusConflict, protocol.CodeConflict, "ci")
		require.Error(t, create(p.actor(), admin.RoleAdmin).err)
		for _, name := range []string{"", "system:local-key", "operator:prod", awkward} {
			create(name, admin.RoleAdmin).invalid("name")
		}
		create("other", "owner").invalid("role")
		create("other", "").invalid("role")
	})
}

package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) adminTokensCommand() *cobra.Command {
	cmd := group("admin-tokens", "Make and revoke the named tokens of people and pipelines",
		a.adminTokensCreateCommand(), a.listVerb("List admin tokens", a.listAdminTokens), a.adminTokensRevokeCommand())
	cmd.Aliases = []string{"admin-token"}
	return cmd
}

func (a *app) adminTokensCreateCommand() *cobra.Command {
	var ttl durationFlag
	role := admin.RoleViewer
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Make an admin token, and show it this once", Args: arguments(1, 1),
		Example: "  appbahnctl admin-tokens create deploy-pipeline --role admin --ttl 90d",
		RunE: a.online(func(ctx context.Context, args []string) error {
			token, err := a.client.CreateAdminToken(withRetryMode(ctx, retryIfUnsent),
				admin.TokenRequest{Name: args[0], Role: role, TTLSeconds: ttl.seconds()})
			if err != nil {
				return err
			}
			a.data(token)
			a.linef("%s", token.Token)
			a.notef("Token %s has the role %s until %s. It is not shown again.",
				token.Name, token.Role, cmp.Or(moment(token.ExpiresAt), "it is revoked"))
			return nil
		}),
	}
	addChoice(cmd, &role, "role", "what the token may do", admin.RoleViewer, admin.RoleAdmin)
	cmd.Flags().Var(&ttl, "ttl", "how long the token works; by default until it is revoked")
	return cmd
}

func expiry(token admin.Token) string {
	if token.ExpiresAt.IsZero() {
		return "never"
	}
	return timestamp(token.ExpiresAt)
}

func (a *app) listAdminTokens(ctx context.Context) error {
	tokens, err := admin.All(func(page admin.Page) (*admin.List[admin.Token], error) {
		return a.client.ListAdminTokens(ctx, page)
	})
	if err != nil {
		return err
	}
	printList(a.printer, "admin tokens", tokens, []column[admin.Token]{
		{"NAME", func(t admin.Token) string { return t.Name }},
		{"ROLE", func(t admin.Token) string { return string(t.Role) }},
		{"STATE", func(t admin.Token) string { return tokenState(t.RevokedAt, t.ExpiresAt, false) }},
		{"EXPIRES", expiry},
		{"CREATED BY", func(t admin.Token) string { return t.CreatedBy }},
		{"AGE", func(t admin.Token) string { return age(t.CreatedAt) }},
	})
	return nil
}

func (a *app) adminTokensRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke NAME", Short: "Refuse an admin token from now on", Args: arguments(1, 1),
		RunE: a.online(func(ctx context.Context, args []string) error {
			token, err := a.client.RevokeAdminToken(ctx, args[0])
			if err != nil {
				return err
			}
			a.data(token)
			a.linef("admin token %s revoked", token.Name)
			return nil
		}),
	}
}

package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) tokensCommand() *cobra.Command {
	cmd := group("tokens", "Make and revoke the join tokens that approve new clusters",
		a.tokensCreateCommand(), a.listVerb("List join tokens, newest first", a.listJoinTokens), a.tokensRevokeCommand())
	cmd.Aliases = []string{"token", "join-tokens"}
	return cmd
}

// joinTokenFlags describe a join token to make.
type joinTokenFlags struct {
	ttl    durationFlag
	uses   int
	labels []string
}

func (f *joinTokenFlags) addFlags(cmd *cobra.Command) {
	f.ttl, f.uses = durationFlag(day), 1
	cmd.Flags().Var(&f.ttl, "ttl", "how long the join token works")
	cmd.Flags().StringSliceVar(&f.labels, "label", nil, "a KEY=VALUE label for each cluster that joins; may be repeated")
}

func (a *app) createJoinToken(ctx context.Context, flags joinTokenFlags) (*admin.JoinToken, error) {
	if flags.ttl == 0 || flags.uses < 1 {
		return nil, exitf(exitUsage, "a join token needs a --ttl above 0 and at least 1 use")
	}
	labels, err := parseLabels(flags.labels)
	if err != nil {
		return nil, err
	}
	return a.client.CreateJoinToken(withRetryMode(ctx, retryIfUnsent),
		admin.JoinTokenRequest{TTLSeconds: flags.ttl.seconds(), Uses: flags.uses, Labels: labels})
}

func (a *app) tokensCreateCommand() *cobra.Command {
	var flags joinTokenFlags
	cmd := &cobra.Command{
		Use: "create", Short: "Make a join token, and show it this once", Args: arguments(0, 0),
		Example: "  appbahnctl tokens create --ttl 7d --uses 200 --label env=prod",
		RunE: a.online(func(ctx context.Context, _ []string) error {
			token, err := a.createJoinToken(ctx, flags)
			if err != nil {
				return err
			}
			a.data(token)
			a.linef("%s", token.Token)
			a.notef("Join token %s admits %s until %s. It is not shown again.", token.ID, countOf(token.Uses, "cluster"), moment(token.ExpiresAt))
			return nil
		}),
	}
	flags.addFlags(cmd)
	cmd.Flags().IntVar(&flags.uses, "uses", 1, "how many clusters may join with it")
	return cmd
}

func (a *app) listJoinTokens(ctx context.Context) error {
	tokens, err := admin.All(func(page admin.Page) (*admin.List[admin.JoinToken], error) {
		return a.client.ListJoinTokens(ctx, page)
	})
	if err != nil {
		return err
	}
	printList(a.printer, "join tokens", tokens, []column[admin.JoinToken]{
		{"ID", func(t admin.JoinToken) string { return t.ID }},
		{"STATE", func(t admin.JoinToken) string { return tokenState(t.RevokedAt, t.ExpiresAt, t.Used >= t.Uses) }},
		{"USED", func(t admin.JoinToken) string { return fmt.Sprintf("%d/%d", t.Used, t.Uses) }},
		{"EXPIRES", func(t admin.JoinToken) string { return timestamp(t.ExpiresAt) }},
		{"CREATED BY", func(t admin.JoinToken) string { return t.CreatedBy }},
		{"LABELS", func(t admin.JoinToken) string { return formatLabels(t.Labels) }},
	})
	return nil
}

func tokenState(revokedAt, expiresAt time.Time, spent bool) string {
	switch {
	case !revokedAt.IsZero():
		return "revoked"
	case spent:
		return "spent"
	case !expiresAt.IsZero() && time.Now().After(expiresAt):
		return "expired"
	}
	return "active"
}

func (a *app) tokensRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke ID", Short: "Stop further joins; clusters that have joined stay approved", Args: arguments(1, 1),
		RunE: a.online(func(ctx context.Context, args []string) error {
			token, err := a.client.RevokeJoinToken(ctx, args[0])
			if err != nil {
				return err
			}
			a.data(token)
			a.linef("join token %s revoked", token.ID)
			return nil
		}),
	}
}

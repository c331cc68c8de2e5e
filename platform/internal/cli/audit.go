package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) auditCommand() *cobra.Command {
	var filter admin.AuditFilter
	cmd := &cobra.Command{
		Use: "audit", Short: "List who did what, newest first", Args: arguments(0, 0),
		Example: "  appbahnctl audit --cluster edge-1 --action cluster.approve",
	}
	limit := addLimitFlag(cmd)
	cmd.Flags().StringVar(&filter.Actor, "actor", "", "only what this actor did")
	cmd.Flags().StringVar(&filter.Action, "action", "", "only this action, such as cluster.approve")
	cmd.RunE = a.online(func(ctx context.Context, _ []string) error {
		if a.settings.clusterFlag { // a default cluster must not hide a part of the trail
			filter.ClusterName = a.settings.cluster
		}
		entries, err := newest(a.printer, *limit, func(page admin.Page) (*admin.List[admin.AuditEntry], error) {
			return a.client.ListAudit(ctx, filter, page)
		})
		if err != nil {
			return err
		}
		printList(a.printer, "audit entries", entries, []column[admin.AuditEntry]{
			{"TIME", func(e admin.AuditEntry) string { return timestamp(e.Time) }},
			{"ACTOR", func(e admin.AuditEntry) string { return e.Actor }},
			{"ACTION", func(e admin.AuditEntry) string { return e.Action }},
			{"CLUSTER", func(e admin.AuditEntry) string { return e.ClusterName }},
			{"DETAIL", func(e admin.AuditEntry) string { return joinSet(": ", e.Target, e.Detail) }},
		})
		return nil
	})
	return cmd
}

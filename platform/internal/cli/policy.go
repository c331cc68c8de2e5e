package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) policyCommand() *cobra.Command {
	verbs := snapshotVerbs[protocol.QuotaRBAC]{
		app: a, noun: "policy", parse: manifest.ParseQuotaRBAC,
		fetch: (*admin.Client).GetQuotaRBAC, store: (*admin.Client).PutQuotaRBAC,
		revisions: func(cluster *admin.Cluster) admin.Revisions { return cluster.QuotaRBAC },
		example: `  platformAdminGroups: [platform-team]
  environments:
  - namespace: shop
    allowedOidcGroups: [shop-developers]
    limits: {resources: 5, replicas: 10, cpu: 2500m, memory: 2Gi}`,
	}
	return group("policy", "Get and set who may write Apps in a cluster, and how many",
		verbs.getCommand(), verbs.setCommand(), a.usageCommand())
}

func (a *app) usageCommand() *cobra.Command {
	return &cobra.Command{
		Use: "usage", Short: "Set each environment's use against its limits", Args: arguments(0, 0),
		RunE: a.online(func(ctx context.Context, _ []string) error {
			cluster, err := a.cluster(ctx)
			if err != nil {
				return err
			}
			usage, err := a.client.GetUsage(ctx, cluster.Name)
			if err != nil {
				return err
			}
			a.noteStale(cluster)
			a.noteUnknown(cluster.Name, "policy", cluster.QuotaRBAC)
			printList(a.printer, "environments", usage.Items, []column[admin.Usage]{
				{"NAMESPACE", func(u admin.Usage) string { return u.Namespace }},
				{"APPS", func(u admin.Usage) string { return share(u.Used.Resources, u.Limits.Resources, "") }},
				{"REPLICAS", func(u admin.Usage) string { return share(u.Used.Replicas, u.Limits.Replicas, "") }},
				{"CPU", func(u admin.Usage) string { return share(u.Used.CPUMillicores, u.Limits.CPUMillicores, "m") }},
				{"MEMORY", func(u admin.Usage) string { return share(u.Used.MemoryMB, u.Limits.MemoryMB, "Mi") }},
			})
			return nil
		}),
	}
}

func share(used int64, limit *int64, unit string) string {
	if limit == nil {
		return fmt.Sprintf("%d%s", used, unit)
	}
	return fmt.Sprintf("%d%s/%d%s", used, unit, *limit, unit)
}

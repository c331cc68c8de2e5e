package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol/admin"
)

// mirrored is an object together with its cluster.
type mirrored struct {
	ClusterName string `json:"clusterName"`
	admin.Resource
}

func (a *app) getCommand() *cobra.Command {
	var (
		namespace string
		t         target
	)
	cmd := &cobra.Command{
		Use:   "get [KIND [NAME]]",
		Short: "List objects as their clusters last reported them",
		Example: `  appbahnctl get apps
  appbahnctl get app web -n shop -o yaml
  appbahnctl get app/web -l env=prod`,
		Args:              arguments(0, 2),
		ValidArgsFunction: a.completeObjects,
		RunE: a.online(func(ctx context.Context, args []string) error {
			query, err := parseObjectQuery(args, namespace)
			if err != nil {
				return err
			}
			if query.group == "" && slices.Contains([]string{"clusters", "commands", "rollouts", "tokens"}, query.kind) {
				return exitf(exitUsage, "get shows Kubernetes objects; run `appbahnctl %s list`, or name a kind as KIND.GROUP", query.kind)
			}
			return a.get(ctx, t, query)
		}),
	}
	addNamespaceFlags(cmd, &namespace)
	t.addFlags(cmd)
	return cmd
}

func (a *app) get(ctx context.Context, t target, query objectQuery) error {
	clusters, err := a.clusters(ctx, t)
	if err != nil {
		return err
	}
	var found []mirrored
	for _, cluster := range clusters {
		resources, err := a.findResources(ctx, cluster.Name, query)
		if err != nil {
			return err
		}
		for _, resource := range resources {
			found = append(found, mirrored{cluster.Name, resource})
		}
		a.noteStale(&cluster)
	}
	columns, where := resourceColumns(), "any of these clusters"
	if !t.many() {
		columns, where = columns[1:], "cluster "+clusters[0].Name
	}
	switch {
	case query.name != "" && len(found) == 0:
		return notMirrored(query, where)
	case query.name != "" && len(found) == 1 && !t.many():
		a.data(found[0])
		printTable(a.printer, "", found, columns)
	default:
		printList(a.printer, "objects", found, columns)
	}
	return nil
}

func resourceColumns() []column[mirrored] {
	return []column[mirrored]{
		{"CLUSTER", func(m mirrored) string { return m.ClusterName }},
		{"KIND", func(m mirrored) string { return m.Kind }},
		{"NAMESPACE", func(m mirrored) string { return m.Namespace }},
		{"NAME", func(m mirrored) string { return m.Name }},
		{"STATUS", func(m mirrored) string { return readiness(m.Resource) }},
		{"REPORTED", func(m mirrored) string { return age(m.ObservedAt) }},
		{"MESSAGE", func(m mirrored) string { return m.ReadinessMessage }},
	}
}

func readiness(resource admin.Resource) string {
	if !resource.Stale {
		return string(resource.Readiness)
	}
	return string(resource.Readiness) + " (" + joinSet(" ", "stale", age(resource.StaleSince)) + ")"
}

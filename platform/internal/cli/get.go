package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/output"
	"github.com/appbahn/tunnel/platform/internal/cli/query"
	"github.com/appbahn/tunnel/protocol/admin"
)

// clusterResource is an object of the mirror together with its cluster.
type clusterResource struct {
	ClusterName string `json:"clusterName"`
	admin.Resource
}

// queryVerb makes cmd, which has its help and its number of arguments, a verb
// whose arguments and -n name objects in the mirror.
func queryVerb(g *globals, cmd *cobra.Command, run func(context.Context, session, []query.Query) error) *cobra.Command {
	namespace := cmd.Flags().StringP("namespace", "n", "", "only this namespace")
	cmd.Flags().BoolP("all-namespaces", "A", false, "every namespace, which is the default")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	cmd.ValidArgsFunction = completeObjects(g)
	cmd.RunE = g.online(func(ctx context.Context, s session, args []string) error {
		queries, err := query.Parse(args, *namespace)
		if err != nil {
			return err
		}
		return run(ctx, s, queries)
	})
	return cmd
}

func getCommand(g *globals, out *output.Printer) *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:   "get [KIND[,KIND...] [NAME...] | KIND/NAME...]",
		Short: "List objects as their clusters last reported them",
		Example: `  appbahnctl get apps
  appbahnctl get cm,deploy -n shop
  appbahnctl get app web -n shop -o yaml
  appbahnctl get app/web -l env=prod`,
		Args: arguments(0, anyNumber),
	}
	t.addFlags(cmd)
	return queryVerb(g, cmd, func(ctx context.Context, s session, queries []query.Query) error {
		clusters, err := s.clusters.find(ctx, t)
		if err != nil {
			return cmp.Or(queries[0].WrongVerb(), err)
		}
		return get(ctx, s.client, out, clusters, queries, t.many())
	})
}

// queryResult is what all the clusters together have for one query.
type queryResult struct {
	found int
	// errs has an entry for each cluster that cannot tell.
	errs []error
}

// get prints what the clusters have for the queries. Many is true if the user
// has asked for several clusters, even where only one matches.
func get(ctx context.Context, client query.Client, out *output.Printer, clusters []admin.Cluster, queries []query.Query, many bool) error {
	results := make([]queryResult, len(queries))
	var found []clusterResource
	for _, cluster := range clusters {
		index, err := query.NewIndex(ctx, client, &cluster, queries)
		if err != nil {
			return err
		}
		var resources []admin.Resource
		for i, q := range queries {
			matches, err := index.Resources(ctx, q)
			if err != nil {
				return err
			}
			resources = append(resources, matches...)
			results[i].found += len(matches)
			if len(matches) > 0 {
				continue
			}
			if err := index.Explain(q); err != nil {
				results[i].errs = append(results[i].errs, err)
			} else if !many && index.Unreported(q) {
				out.Tipf("Cluster %s has not reported whether it mirrors the kind %q.", cluster.Name, q.Kind)
			}
		}
		noteStale(out, &cluster, index.Broken(resources)...)
		for _, resource := range query.Distinct(resources, query.RefOf) {
			found = append(found, clusterResource{cluster.Name, resource})
		}
	}

	columns, where := resourceColumns, "any of these clusters"
	if !many {
		columns, where = columns[1:], "cluster "+clusters[0].Name
	}
	err := checkResults(out, queries, results, len(clusters), where)
	switch {
	case err != nil && len(found) == 0:
	case len(queries) == 1 && queries[0].Name != "" && len(found) == 1 && !many:
		out.Data(found[0])
		output.Table(out, "", found, columns...)
	default:
		output.List(out, "objects", found, columns...)
		if len(found) == 0 {
			out.Tipf(query.MirrorScope)
		}
	}
	return err
}

// checkResults fails a query that no cluster can answer, or whose name none has.
// Where only some cannot answer, it says so once.
func checkResults(out *output.Printer, queries []query.Query, results []queryResult, clusters int, where string) error {
	var errs []error
	for i, q := range queries {
		result := results[i]
		if count := len(result.errs); count > 0 && count < clusters {
			out.Notef("%d of %d clusters cannot show %s. The first: %v", count, clusters, q.Kind, result.errs[0])
		}
		switch {
		case len(result.errs) == clusters:
			errs = append(errs, result.errs[0])
		case q.Name != "" && result.found == 0:
			errs = append(errs, q.NotFound(where))
		}
	}
	return query.JoinErrors(errs)
}

var resourceColumns = []output.Column[clusterResource]{
	output.Col("CLUSTER", func(r clusterResource) string { return r.ClusterName }),
	output.Col("KIND", func(r clusterResource) string { return r.Kind }),
	output.Col("NAMESPACE", func(r clusterResource) string { return r.Namespace }),
	output.Col("NAME", func(r clusterResource) string { return r.Name }),
	output.Col("STATUS", clusterResource.status),
	output.Col("REPORTED", func(r clusterResource) string { return output.Age(r.ObservedAt) }),
	output.Col("MESSAGE", func(r clusterResource) string { return r.ReadinessMessage }),
}

// status is the readiness, as in "Ready" or "Ready (stale 12m)".
func (r clusterResource) status() string {
	if !r.Stale {
		return string(r.Readiness)
	}
	return string(r.Readiness) + " (" + output.Join(" ", "stale", output.Age(r.StaleSince)) + ")"
}

// describedEvents is how many events describe shows for an object.
const describedEvents = 20

// description is an object with its recent events.
type description struct {
	clusterResource
	Events []admin.Event `json:"events"`
}

func describeCommand(g *globals, out *output.Printer) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "describe (KIND[,KIND...] [NAME...] | KIND/NAME...)",
		Short:   "Show objects with their conditions and events",
		Example: "  appbahnctl describe app web -n shop",
		Args:    arguments(1, anyNumber),
	}
	return queryVerb(g, cmd, func(ctx context.Context, s session, queries []query.Query) error {
		index, err := s.clusters.index(ctx, queries)
		if err != nil {
			return err
		}
		return describe(ctx, s.client, out, index, queries)
	})
}

// describe prints what the queries find, and fails for those that find nothing or are ambiguous.
func describe(ctx context.Context, client *admin.Client, out *output.Printer, index *query.Index, queries []query.Query) error {
	var resources []admin.Resource
	var errs []error
	for _, q := range queries {
		found, err := index.Resources(ctx, q)
		switch {
		case err != nil:
			return err
		case len(found) == 0:
			errs = append(errs, index.NotFound(q))
		case len(found) > 1 && q.Name != "":
			errs = append(errs, query.Ambiguous(found[0], found[1]))
		default:
			resources = append(resources, found...)
		}
	}
	resources = query.Distinct(resources, query.RefOf)
	descriptions := make([]description, len(resources))
	for i, resource := range resources {
		filter := admin.ObjectFilter{Kind: resource.Kind, Namespace: resource.Namespace, Name: resource.Name}
		events, err := eventHistory.newest(ctx, client, index.Cluster.Name, filter, describedEvents, func(group string) bool {
			return group == query.RefOf(resource).Group()
		})
		if err != nil {
			return err
		}
		descriptions[i] = description{clusterResource{index.Cluster.Name, resource}, output.Items(events).Items}
	}
	noteStale(out, index.Cluster, index.Broken(resources)...)
	switch {
	case len(descriptions) == 1 && len(queries) == 1:
		out.Data(descriptions[0])
	case len(descriptions) > 0:
		out.Data(output.Items(descriptions))
	}
	for i, d := range descriptions {
		if i > 0 {
			out.Linef("")
		}
		d.print(out)
	}
	return query.JoinErrors(errs)
}

func (d description) print(out *output.Printer) {
	type condition struct {
		Type, Status, Reason, Message string
		LastTransitionTime            time.Time
	}
	var object struct {
		Metadata   struct{ Labels map[string]string }
		Spec, Data json.RawMessage
		Status     map[string]json.RawMessage
	}
	var conditions []condition
	// A kind whose fields have other shapes is shown without them.
	_ = json.Unmarshal(d.Resource.Resource, &object)
	if json.Unmarshal(object.Status["conditions"], &conditions) == nil {
		delete(object.Status, "conditions")
	}
	out.Properties([]output.Property{
		{"Name", d.Name},
		{"Namespace", d.Namespace},
		{"Kind", d.Kind + " (" + d.APIVersion + ")"},
		{"Cluster", d.ClusterName},
		{"Labels", output.Labels(object.Metadata.Labels)},
		{"Readiness", output.Join(": ", d.status(), d.ReadinessMessage)},
		{"Reported", output.Time(d.ObservedAt)},
	})
	if d.Truncated {
		out.Notef("The object was too large to report whole; only its identity and status are known.")
	}
	status, _ := json.Marshal(object.Status)
	out.Section("Spec", object.Spec)
	out.Section("Data", object.Data)
	out.Section("Status", status)
	output.Table(out, "Conditions", conditions,
		output.Col("TYPE", func(c condition) string { return c.Type }),
		output.Col("STATUS", func(c condition) string { return c.Status }),
		output.Col("REASON", func(c condition) string { return c.Reason }),
		output.Col("AGE", func(c condition) string { return output.Age(c.LastTransitionTime) }),
		output.Col("MESSAGE", func(c condition) string { return c.Message }))
	eventColumns := slices.DeleteFunc(slices.Clone(eventHistory.columns), func(c output.Column[admin.Event]) bool { return c.Heading == "OBJECT" })
	output.Table(out, "Events", d.Events, eventColumns...)
}

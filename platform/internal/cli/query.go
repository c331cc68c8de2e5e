package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// objectQuery is what KIND, NAME and -n ask for. An empty part matches all.
type objectQuery struct{ kind, group, namespace, name string }

func addNamespaceFlags(cmd *cobra.Command, namespace *string) {
	cmd.Flags().StringVarP(namespace, "namespace", "n", "", "only this namespace")
	cmd.Flags().BoolP("all-namespaces", "A", false, "every namespace, which is the default")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
}

// parseObjectQuery reads KIND[.GROUP] [NAME] and KIND[.GROUP]/NAME.
func parseObjectQuery(args []string, namespace string) (objectQuery, error) {
	query := objectQuery{namespace: namespace}
	if len(args) == 0 {
		return query, nil
	}
	parts := append(strings.Split(args[0], "/"), args[1:]...)
	if len(parts) > 2 || slices.Contains(parts, "") || strings.Contains(parts[len(parts)-1], "/") {
		return query, exitf(exitUsage, "name an object as KIND NAME or KIND/NAME, and its namespace with -n")
	}
	if query.kind, query.group, _ = strings.Cut(strings.ToLower(parts[0]), "."); query.kind == "all" {
		query.kind = ""
	}
	if len(parts) == 2 {
		query.name = parts[1]
	}
	return query, nil
}

// kinds lists what the typed kind may stand for. The platform has no discovery
// of its clusters' APIs, so plurals are undone by the rules of English.
func (q objectQuery) kinds() []string {
	shortNames := map[string]string{
		"cm": "configmap", "crd": "customresourcedefinition", "crds": "customresourcedefinition",
		"cj": "cronjob", "deploy": "deployment", "ds": "daemonset", "hpa": "horizontalpodautoscaler",
		"ing": "ingress", "netpol": "networkpolicy", "ns": "namespace", "pdb": "poddisruptionbudget", "po": "pod",
		"pvc": "persistentvolumeclaim", "sa": "serviceaccount", "sts": "statefulset", "svc": "service",
	}
	if kind, ok := shortNames[q.kind]; ok {
		return []string{kind}
	}
	kinds := []string{q.kind}
	for _, ending := range [][2]string{{"s", ""}, {"es", ""}, {"ies", "y"}} {
		if stem, ok := strings.CutSuffix(q.kind, ending[0]); ok && stem != "" {
			kinds = append(kinds, stem+ending[1])
		}
	}
	return kinds
}

func (q objectQuery) String() string {
	return joinSet(" ", q.kind, joinSet("/", q.namespace, q.name))
}

// search returns what list has for the first reading of the kind that matches anything.
func search[T any](q objectQuery, ref func(T) protocol.ObjectRef, list func(admin.ObjectFilter) ([]T, error)) ([]T, error) {
	for _, kind := range q.kinds() {
		items, err := list(admin.ObjectFilter{Kind: kind, Namespace: q.namespace, Name: q.name})
		items = slices.DeleteFunc(items, func(item T) bool { return q.group != "" && ref(item).Group() != q.group })
		if err != nil || len(items) > 0 {
			return items, err
		}
	}
	return nil, nil
}

func refOf(resource admin.Resource) protocol.ObjectRef {
	return protocol.ObjectRef{
		APIVersion: resource.APIVersion, Kind: resource.Kind,
		Namespace: resource.Namespace, Name: resource.Name, UID: resource.UID,
	}
}

func (a *app) listResources(ctx context.Context, cluster string, filter admin.ObjectFilter) ([]admin.Resource, error) {
	return admin.All(func(page admin.Page) (*admin.List[admin.Resource], error) {
		return a.client.ListResources(ctx, cluster, filter, page)
	})
}

func (a *app) findResources(ctx context.Context, cluster string, query objectQuery) ([]admin.Resource, error) {
	return search(query, refOf, func(filter admin.ObjectFilter) ([]admin.Resource, error) {
		return a.listResources(ctx, cluster, filter)
	})
}

// findOne refuses to guess between namespaces.
func (a *app) findOne(ctx context.Context, query objectQuery) (*admin.Cluster, admin.Resource, error) {
	cluster, err := a.cluster(ctx)
	if err != nil {
		return nil, admin.Resource{}, err
	}
	resources, err := a.findResources(ctx, cluster.Name, query)
	switch {
	case err != nil:
		return nil, admin.Resource{}, err
	case len(resources) == 0:
		a.noteStale(cluster)
		return nil, admin.Resource{}, notMirrored(query, "cluster "+cluster.Name)
	case len(resources) > 1:
		return nil, admin.Resource{}, exitf(exitUsage, "both %s and %s match: choose with -n, or with KIND.GROUP",
			refOf(resources[0]), refOf(resources[1]))
	}
	return cluster, resources[0], nil
}

func notMirrored(query objectQuery, where string) error {
	return withHint(exitf(exitNotFound, "%s not found in %s", query, where),
		"The platform knows a cluster's Apps, and the objects that were applied through it.")
}

package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

const (
	defaultNamespace = "default"
	shownNamespaces  = 5
)

func (a *app) deleteCommand() *cobra.Command {
	var (
		source manifest.Source
		d      delivery
	)
	cmd := &cobra.Command{
		Use:   "delete (-f FILE | KIND[,KIND...] NAME... | KIND/NAME...)",
		Short: "Delete objects from one cluster or from many",
		Long: "Delete objects from one cluster or from many. An object that is already absent counts as deleted.\n\n" +
			"Objects that are named on the command line are looked up in one cluster's mirror. As with kubectl,\n" +
			"no -n means the namespace default. If any of them is not found, nothing is deleted.",
		Example: `  appbahnctl delete -f app.yaml
  appbahnctl delete app web -n shop
  appbahnctl delete -f app.yaml -l env=prod`,
		Args:              arguments(0, anyNumber),
		ValidArgsFunction: a.completeObjects,
		RunE: a.offline(func(ctx context.Context, args []string) error {
			objects, err := a.objectsToDelete(ctx, source, d.target, args)
			if err != nil {
				return err
			}
			// Only the identity travels, so that no Secret's data is sent.
			for i, object := range objects {
				if objects[i].JSON, err = json.Marshal(object.Ref); err != nil {
					return fmt.Errorf("%s: %w", object.Ref, err)
				}
			}
			return a.sendObjects(ctx, d, protocol.CommandDelete, objects, nil)
		}),
	}
	addSourceFlags(cmd, &source)
	d.addFlags(cmd)
	return cmd
}

func (a *app) objectsToDelete(ctx context.Context, source manifest.Source, t target, args []string) ([]manifest.Object, error) {
	if len(args) == 0 {
		objects, err := a.load(source)
		for i := range objects {
			objects[i].Ref.UID = "" // an exported manifest names one cluster's incarnation
		}
		return objects, err
	}
	queries, err := parseObjectQueries(args, source.Namespace)
	if err != nil {
		return nil, err
	}
	if len(source.Paths) > 0 || queries[0].name == "" || t.many() {
		return nil, exitf(exitUsage, "use either -f FILE, or KIND NAME for objects in one cluster")
	}
	if err := a.connect(); err != nil {
		return nil, err
	}
	index, err := a.oneCluster(ctx, queries)
	if err != nil {
		return nil, err
	}
	var objects []manifest.Object
	var faults []error
	for _, query := range queries {
		// Every namespace is searched, so that a miss can say where else the name is.
		namesakes, err := a.findResources(ctx, index, objectQuery{kind: query.kind, name: query.name})
		if err != nil {
			return nil, err
		}
		resource, fault := pickToDelete(index, query, namesakes)
		if fault != nil {
			faults = append(faults, fault)
			continue
		}
		objects = append(objects, manifest.Object{Ref: refOf(resource), Position: manifest.Position{File: "the command line"}})
	}
	if len(faults) > 0 {
		a.noteStale(index.cluster)
		return nil, joinFaults(faults)
	}
	if source.Namespace != "" && !slices.ContainsFunc(objects, func(object manifest.Object) bool { return object.Ref.Namespace != "" }) {
		return nil, inNoNamespace(objects[0].Ref)
	}
	return distinct(objects, func(object manifest.Object) protocol.ObjectRef { return object.Ref }), nil
}

// pickToDelete returns the one of the namesakes that is in the query's
// namespace, which is default if it has none, or is cluster-scoped.
func pickToDelete(index *kindIndex, query objectQuery, namesakes []admin.Resource) (admin.Resource, error) {
	if len(namesakes) == 0 {
		return admin.Resource{}, index.whyNone(query)
	}
	query.namespace = cmp.Or(query.namespace, defaultNamespace)
	var here []admin.Resource
	var elsewhere []string
	for _, resource := range namesakes {
		if resource.Namespace == "" || resource.Namespace == query.namespace {
			here = append(here, resource)
		} else {
			elsewhere = append(elsewhere, resource.Namespace)
		}
	}
	switch {
	case len(here) == 1:
		return here[0], nil
	case len(here) > 1:
		return admin.Resource{}, ambiguous(here[0], here[1])
	}
	slices.Sort(elsewhere)
	if elsewhere = slices.Compact(elsewhere); len(elsewhere) > shownNamespaces {
		elsewhere = append(elsewhere[:shownNamespaces], "...")
	}
	return admin.Resource{}, withHint(exitf(exitNotFound, "%s not found in cluster %s", query, index.cluster.Name),
		"Nothing was deleted. There is one named %s in %s: choose the namespace with -n.", query.name, strings.Join(elsewhere, ", "))
}

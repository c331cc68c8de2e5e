package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// snapshotVerbs makes get and set for one sort of snapshot.
type snapshotVerbs[T protocol.AdminConfig | protocol.QuotaRBAC] struct {
	*app
	noun      string
	example   string
	parse     func(manifest.File) (T, error)
	fetch     func(*admin.Client, context.Context, string) (*protocol.Snapshot[T], error)
	store     func(*admin.Client, context.Context, string, T) (*protocol.Snapshot[T], error)
	revisions func(*admin.Cluster) admin.Revisions
}

// storedSnapshot is the result of a set for one of many clusters.
type storedSnapshot[T protocol.AdminConfig | protocol.QuotaRBAC] struct {
	ClusterName string `json:"clusterName"`
	protocol.Snapshot[T]
}

func (a *app) configCommand() *cobra.Command {
	verbs := snapshotVerbs[protocol.AdminConfig]{
		app: a, noun: "config", parse: manifest.ParseAdminConfig,
		fetch: (*admin.Client).GetAdminConfig, store: (*admin.Client).PutAdminConfig,
		revisions: func(cluster *admin.Cluster) admin.Revisions { return cluster.AdminConfig },
		example: `  baseDomain: apps.example.com
  ingressClassName: nginx`,
	}
	return group("config", "Get and set a cluster's base domain and ingress class", verbs.getCommand(), verbs.setCommand())
}

func (v snapshotVerbs[T]) getCommand() *cobra.Command {
	return &cobra.Command{
		Use: "get", Short: "Print a cluster's " + v.noun + ", in a form that set accepts", Args: arguments(0, 0),
		RunE: v.online(func(ctx context.Context, _ []string) error {
			cluster, err := v.cluster(ctx)
			if err != nil {
				return err
			}
			snapshot, err := v.fetch(v.client, ctx, cluster.Name)
			if err != nil {
				return err
			}
			revisions := admin.Revisions{Stored: snapshot.Revision, InForce: v.revisions(cluster).InForce}
			v.data(snapshot)
			if v.format == formatTable {
				v.linef("# The %s of cluster %s: %s", v.noun, cluster.Name, inForce(revisions))
				v.encode(formatYAML, snapshot.Snapshot)
			}
			v.noteUnknown(cluster.Name, v.noun, revisions)
			return nil
		}),
	}
}

// noteUnknown warns that an empty result does not describe a cluster that has
// kept a snapshot from before the platform forgot it.
func (a *app) noteUnknown(cluster, noun string, revisions admin.Revisions) {
	if revisions.Stored == 0 && revisions.InForce != 0 {
		a.notef("Cluster %s has a %s in force that the platform does not know (revision %d). It stays until `appbahnctl %[2]s set` replaces it; setting an empty one clears it.",
			cluster, noun, revisions.InForce)
	}
}

func (v snapshotVerbs[T]) setCommand() *cobra.Command {
	var (
		path string
		t    target
		wait bool
	)
	short := "Replace a cluster's " + v.noun + " with a file's"
	cmd := &cobra.Command{
		Use: "set -f FILE", Short: short, Long: short + ", such as:\n\n" + v.example, Args: arguments(0, 0),
		RunE: v.offline(func(ctx context.Context, _ []string) error {
			content, err := parseFile(v.app, path, v.parse)
			if err != nil {
				return err
			}
			if err := v.connect(); err != nil {
				return err
			}
			stored, err := v.set(ctx, t, content)
			if err != nil || !wait {
				return err
			}
			return v.awaitInForce(ctx, stored)
		}),
	}
	cmd.Flags().StringVarP(&path, "filename", "f", "", "a YAML or JSON file, or - for stdin")
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the cluster obeys it")
	t.addFlags(cmd)
	_ = cmd.MarkFlagRequired("filename")
	return cmd
}

func (v snapshotVerbs[T]) set(ctx context.Context, t target, content T) ([]storedSnapshot[T], error) {
	clusters, err := v.clusters(ctx, t)
	if err != nil {
		return nil, err
	}
	var stored []storedSnapshot[T]
	for _, cluster := range clusters {
		snapshot, err := v.store(v.client, ctx, cluster.Name, content)
		if err != nil {
			return nil, err
		}
		stored = append(stored, storedSnapshot[T]{cluster.Name, *snapshot})
		v.linef("%s of cluster %s stored as revision %d", v.noun, cluster.Name, snapshot.Revision)
		if state, until := obstacle(&cluster); state != "" {
			v.notef("The %s; it keeps its present %s until %s.", state, v.noun, until)
		}
	}
	if t.many() {
		v.data(listOf(stored))
	} else {
		v.data(stored[0].Snapshot)
	}
	return stored, nil
}

func (v snapshotVerbs[T]) awaitInForce(ctx context.Context, stored []storedSnapshot[T]) error {
	wait, stop := v.waiting(ctx)
	defer stop()
	for _, snapshot := range stored {
		cluster, err := v.awaitCluster(wait, snapshot.ClusterName, func(cluster *admin.Cluster) bool {
			return v.revisions(cluster).InForce == snapshot.Revision
		})
		if err != nil {
			return err
		}
		if cluster == nil {
			return exitf(exitUnfinished, "%s: the %s is stored, but not yet in force in cluster %s", v.gaveUp(wait), v.noun, snapshot.ClusterName)
		}
		v.linef("%s of cluster %s in force", v.noun, cluster.Name)
	}
	return nil
}

func parseFile[T any](a *app, path string, parse func(manifest.File) (T, error)) (content T, err error) {
	file, err := manifest.ReadFile(path, a.process.Stdin)
	if err == nil {
		content, err = parse(file)
	}
	if err != nil {
		return content, withHint(badInput(err), "Nothing was sent.")
	}
	return content, nil
}

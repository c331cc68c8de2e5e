package cli

import (
	"context"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) approveCommand() *cobra.Command {
	return a.keyVerb("approve", "Let a cluster in with the key that has this fingerprint",
		"cluster %s approved with key %s", (*admin.Client).ApproveCluster)
}

func (a *app) rejectCommand() *cobra.Command {
	return a.keyVerb("reject", "Take a key off the list of those that wait for approval",
		"cluster %s: key %s rejected", (*admin.Client).RejectKey)
}

var fingerprintForm = regexp.MustCompile(`^[0-9a-f]{64}$`)

// keyVerb never picks a key by itself, even an only one, because anyone can offer a key.
func (a *app) keyVerb(name, short, done string, decide func(*admin.Client, context.Context, string, string) (*admin.Cluster, error)) *cobra.Command {
	var typed string
	cmd := a.clusterVerb(name+" NAME --fingerprint FP", short, func(ctx context.Context, cluster string) error {
		const where = "The operator logs its fingerprint, and `appbahnctl clusters get %s` lists those that were offered."
		fingerprint := strings.ReplaceAll(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(typed)), "sha256:"), ":", "")
		if !fingerprintForm.MatchString(fingerprint) {
			return withHint(exitf(exitUsage, "--fingerprint needs the key's 64 hexadecimal digits"), where, cluster)
		}
		changed, err := decide(a.client, ctx, cluster, fingerprint)
		if protocol.HasCode(err, protocol.CodeKeyNotOffered) {
			return withHint(err, where, cluster)
		}
		if err != nil {
			return err
		}
		a.data(changed)
		a.linef(done, cluster, fingerprint)
		return nil
	})
	cmd.Flags().StringVar(&typed, "fingerprint", "", "the key's SHA-256 fingerprint, from the operator's log")
	return cmd
}

func (a *app) revokeCommand() *cobra.Command {
	return a.clusterVerb("revoke NAME", "Cut a cluster off until it is approved again", func(ctx context.Context, name string) error {
		cluster, err := a.client.RevokeCluster(ctx, name)
		if err != nil {
			return err
		}
		a.data(cluster)
		a.linef("cluster %s revoked", name)
		if cluster.QueueDepth > 0 {
			a.notef("Its queue of %s is kept, and runs if it is approved again; `appbahnctl commands cancel --all -c %s` empties it.",
				countOf(int(cluster.QueueDepth), "command"), name)
		}
		return nil
	})
}

func (a *app) clustersDeleteCommand() *cobra.Command {
	return a.clusterVerb("delete NAME", "Forget a cluster with its queue, mirror and policy", func(ctx context.Context, name string) error {
		cluster, err := a.client.GetCluster(ctx, name)
		if err != nil {
			return err
		}
		if err := a.client.DeleteCluster(ctx, name); err != nil {
			return err
		}
		a.data(cluster)
		a.linef("cluster %s deleted", name)
		if cluster.Online {
			a.notef("Nothing was deleted in the cluster itself. Its operator still runs, and will register again.")
		}
		return nil
	})
}

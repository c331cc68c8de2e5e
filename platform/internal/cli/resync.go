package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) resyncCommand() *cobra.Command {
	var d delivery
	cmd := &cobra.Command{
		Use:   "resync",
		Short: "Have a cluster report its whole state again",
		Args:  arguments(0, 0),
		RunE: a.online(func(ctx context.Context, _ []string) error {
			request := admin.CommandRequest{Type: protocol.CommandFullResync}
			return a.send(ctx, d, request, func(wait context.Context, commands []admin.Command) error {
				for _, command := range commands {
					if err := a.awaitFullSync(wait, &command); err != nil {
						return err
					}
					a.linef("the mirror of cluster %s is up to date", command.ClusterName)
				}
				return nil
			})
		}),
	}
	d.addFlags(cmd)
	return cmd
}

// awaitFullSync waits for the state itself, which may arrive after the ack.
func (a *app) awaitFullSync(wait context.Context, resync *admin.Command) error {
	synced, err := a.awaitCluster(wait, resync.ClusterName, func(cluster *admin.Cluster) bool {
		return !cluster.LastFullSyncAt.Before(resync.CreatedAt)
	})
	if err == nil && synced == nil {
		return exitf(exitUnfinished, "%s: cluster %s has not sent its whole state yet", a.gaveUp(wait), resync.ClusterName)
	}
	return err
}

func (a *app) refreshMirror(wait context.Context, cluster string) error {
	resync, err := a.client.Enqueue(wait, cluster, admin.CommandRequest{Type: protocol.CommandFullResync}, onceOnly())
	if err != nil {
		return err
	}
	return a.awaitFullSync(wait, resync)
}

package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) rotateKeyCommand() *cobra.Command {
	var d delivery
	cmd := a.clusterVerb("rotate-key NAME", "Have a cluster replace its key, with no loss of commands", func(ctx context.Context, name string) error {
		before, err := a.client.GetCluster(ctx, name)
		if err != nil {
			return err
		}
		request := admin.CommandRequest{Type: protocol.CommandRotateKey, TTLSeconds: d.ttl.seconds()}
		command, err := a.enqueue(ctx, name, request)
		if err != nil {
			return err
		}
		return a.follow(ctx, d, before, []admin.Command{*command}, func(wait context.Context, _ []admin.Command) error {
			after, err := a.awaitCluster(wait, name, func(cluster *admin.Cluster) bool {
				return cluster.PublicKeyFingerprint != before.PublicKeyFingerprint
			})
			if err != nil {
				return err
			}
			if after == nil {
				return exitf(exitUnfinished, "%s: cluster %s has not used its new key yet; both keys work until it does", a.gaveUp(wait), name)
			}
			a.linef("cluster %s now uses key %s", name, after.PublicKeyFingerprint)
			return nil
		})
	})
	d.addWaitFlags(cmd)
	return cmd
}

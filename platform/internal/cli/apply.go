package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) applyCommand() *cobra.Command {
	var (
		source manifest.Source
		d      delivery
	)
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create or update objects in one cluster or in many",
		Example: `  appbahnctl apply -f app.yaml --wait-ready
  appbahnctl apply -R -f manifests/ --cluster edge-1
  appbahnctl apply -f app.yaml -l env=prod`,
		Args: arguments(0, 0),
		RunE: a.offline(func(ctx context.Context, _ []string) error {
			if d.waitReady && !d.wait {
				return exitf(exitUsage, "--wait-ready does not go with --wait=false")
			}
			objects, err := a.load(source)
			if err != nil {
				return err
			}
			var then followUp
			switch {
			case d.many(): // A rollout's watch waits for readiness itself.
			case d.waitReady:
				then = func(wait context.Context, commands []admin.Command) error {
					_, err := a.awaitReady(wait, commands)
					return err
				}
			case len(objects) <= maxCaughtUp:
				then = a.letMirrorCatchUp
			}
			return a.sendObjects(ctx, d, protocol.CommandApply, objects, then)
		}),
	}
	addSourceFlags(cmd, &source)
	d.addFlags(cmd)
	addWaitReadyFlag(cmd, &d.waitReady)
	return cmd
}

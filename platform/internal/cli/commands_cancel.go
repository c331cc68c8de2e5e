package cli

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) commandsCancelCommand() *cobra.Command {
	var (
		all bool
		t   target
	)
	cmd := &cobra.Command{
		Use:   "cancel (ID... | --all)",
		Short: "Stop the delivery of commands",
		Long:  "Stop the delivery of commands. One that was already sent may still run, and its result then sets its state.",
		Args:  arguments(0, math.MaxInt), ValidArgsFunction: a.completeCommands,
		RunE: a.online(func(ctx context.Context, ids []string) (err error) {
			if all == (len(ids) > 0) || t.many() && !all {
				return exitf(exitUsage, "either name the commands to cancel, or use --all")
			}
			if all {
				if ids, err = a.unfinishedCommands(ctx, t); err != nil {
					return err
				}
			}
			return a.cancelCommands(ctx, ids, !all)
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "every unfinished command of the chosen clusters, even of pending and revoked ones")
	t.addFlags(cmd)
	return cmd
}

// clustersToClear includes pending and revoked clusters, whose commands would run once they are approved.
func (a *app) clustersToClear(ctx context.Context, t target) ([]admin.Cluster, error) {
	if !t.many() {
		return a.clusters(ctx, t)
	}
	if err := a.checkTarget(t); err != nil {
		return nil, err
	}
	return a.listClusters(ctx, admin.ClusterFilter{Selector: t.selector})
}

// unfinishedCommands lists the newest first, so that no command runs after an
// earlier one that it builds on was cancelled.
func (a *app) unfinishedCommands(ctx context.Context, t target) ([]string, error) {
	clusters, err := a.clustersToClear(ctx, t)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, cluster := range clusters {
		if cluster.QueueDepth == 0 {
			continue
		}
		commands, err := admin.All(func(page admin.Page) (*admin.List[admin.Command], error) {
			return a.client.ListCommands(ctx, cluster.Name, admin.CommandFilter{Unfinished: true, NewestFirst: true}, page)
		})
		if err != nil {
			return nil, err
		}
		for _, command := range commands {
			ids = append(ids, command.CorrelationID)
		}
	}
	if len(ids) == 0 {
		a.notef("No unfinished commands found.")
	}
	return ids, nil
}

// cancelCommands counts it as a failure if a named command has run already.
func (a *app) cancelCommands(ctx context.Context, ids []string, named bool) error {
	var commands []admin.Command
	var problems []error
	defer func() { a.data(listOf(commands)) }()
	for _, id := range ids {
		command, err := a.client.CancelCommand(ctx, id)
		if protocol.HasCode(err, protocol.CodeCommandNotFound) {
			problems = append(problems, err)
			continue
		}
		if err != nil {
			return err
		}
		commands = append(commands, *command)
		if named && command.Response != nil {
			problems = append(problems, fmt.Errorf("too late: command %s has already %s", id, outcome(command)))
		} else {
			a.linef("command %s %s", id, outcome(command))
		}
	}
	return errors.Join(problems...)
}

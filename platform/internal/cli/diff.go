package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/manifest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

const defaultDiffTimeout = time.Minute

func (a *app) diffCommand() *cobra.Command {
	var (
		source manifest.Source
		t      target
	)
	cmd := &cobra.Command{
		Use:   "diff -f FILE",
		Short: "Show what apply would change, by a dry run in the cluster",
		Long:  "Show what apply would change, by a dry run in the cluster.\nThe exit code is 0 with no differences, and 7 with some.",
		Example: `  appbahnctl diff -f app.yaml
  appbahnctl diff -f app.yaml -l env=prod`,
		Args: arguments(0, 0),
		RunE: a.offline(func(ctx context.Context, _ []string) error {
			objects, err := a.load(source)
			if err != nil {
				return err
			}
			return a.diff(ctx, t, objects)
		}),
	}
	addSourceFlags(cmd, &source)
	t.addFlags(cmd)
	return cmd
}

func (a *app) diff(ctx context.Context, t target, objects []manifest.Object) error {
	info, err := a.info(ctx)
	if err != nil {
		return err
	}
	batches, err := split(objects, protocol.CommandDiff, info)
	if err != nil {
		return err
	}
	clusters, verdicts, err := a.clustersToAsk(ctx, t, defaultDiffTimeout)
	if err != nil {
		return err
	}
	var commands []admin.Command
	defer func() { a.data(listOf(commands)) }()
	for _, cluster := range clusters {
		stored, err := a.enqueueBatches(ctx, cluster.Name, protocol.CommandDiff, durationFlag(a.settings.timeout), batches)
		if commands = append(commands, stored...); err != nil {
			return err
		}
	}
	wait, stop := a.waiting(ctx)
	defer stop()
	different := false
	for i := range commands {
		verdict := a.awaitAnswer(wait, &commands[i])
		if verdict == nil && len(objectResults(&commands[i])) == 0 {
			verdict = fmt.Errorf("the answer of cluster %s came without the differences, which may be too large for its path: diff fewer objects", commands[i].ClusterName)
		}
		verdicts = append(verdicts, verdict)
		different = a.printDiff(&commands[i], t.many()) || different
	}
	if err := worst(verdicts); err != nil {
		return err
	}
	if different {
		return errDifferent
	}
	a.notef("No differences.")
	return nil
}

// printDiff reports whether an apply would change anything.
func (a *app) printDiff(command *admin.Command, many bool) (different bool) {
	prefix := "# "
	if many {
		prefix += command.ClusterName + ": "
	}
	for _, result := range objectResults(command) {
		switch result.Outcome {
		case protocol.OutcomeUnchanged:
			continue
		case protocol.OutcomeFailed:
			a.linef("%s%s would fail: %s", prefix, result.ObjectRef, joinSet(": ", string(result.Status), result.Message))
		default:
			a.linef("%s%s would be %s", prefix, result.ObjectRef, joinSet(": ", string(result.Outcome), result.Message))
		}
		different = true
		for line := range strings.Lines(result.Diff) {
			a.linef("%s", strings.TrimSuffix(line, "\n"))
		}
	}
	return different
}

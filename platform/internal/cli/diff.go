package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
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
	var changes []*change
	defer func() {
		var commands []admin.Command
		for _, c := range changes {
			commands = append(commands, c.commands...)
		}
		a.data(listOf(commands))
	}()
	for _, cluster := range clusters {
		// Always a series, since the rest of a long answer is asked for in further commands.
		c := &change{cluster: cluster.Name, commandType: protocol.CommandDiff, ttl: durationFlag(a.settings.timeout), series: rand.Text()}
		changes = append(changes, c)
		if err := a.enqueueBatches(ctx, c, batches); err != nil {
			return err
		}
	}

	wait, stop := a.waiting(ctx)
	defer stop()
	different := false
	for _, c := range changes {
		for i := range len(c.commands) {
			results, verdict := a.awaitDiff(wait, c, i)
			verdicts = append(verdicts, verdict)
			different = a.printDiff(c.cluster, results, t.many()) || different
		}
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

// awaitDiff returns the results of one of a diff's commands. Where the answer
// was too large for its path, it asks again for the objects that were cut.
func (a *app) awaitDiff(wait context.Context, c *change, index int) ([]protocol.ObjectResult, error) {
	verdict := a.awaitAnswer(wait, &c.commands[index])
	results, objects := objectResults(&c.commands[index]), c.batches[index]
	if verdict == nil && len(results) == 0 {
		return nil, fmt.Errorf("the answer of cluster %s came without the differences, which may be too large for its path: diff fewer objects", c.cluster)
	}
	var again batch
	var places []int
	for i, result := range results[:min(len(results), len(objects))] {
		if result.DiffTruncated {
			again, places = append(again, objects[i]), append(places, i)
		}
	}
	parts := []batch{again}
	switch {
	case len(again) == 0 || len(objects) == 1:
		return results, verdict
	case len(again) == len(objects):
		parts = []batch{again[:1], again[1:]}
	}
	first := len(c.commands)
	if err := a.enqueueBatches(wait, c, parts); err != nil {
		return results, errors.Join(verdict, err)
	}
	for i, last := first, len(c.commands); i < last; i++ {
		rest, err := a.awaitDiff(wait, c, i)
		if len(rest) != len(c.batches[i]) {
			return results, errors.Join(verdict, err)
		}
		for _, result := range rest {
			results[places[0]], places = result, places[1:]
		}
		verdict = cmp.Or(verdict, err)
	}
	return results, verdict
}

// printDiff reports whether an apply would change anything.
func (a *app) printDiff(cluster string, results []protocol.ObjectResult, many bool) (different bool) {
	prefix := "# "
	if many {
		prefix += cluster + ": "
	}
	for _, result := range withoutRefusals(results) {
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
		if result.DiffTruncated {
			a.linef("%sthe rest of this diff is too large for the path to the platform", prefix)
		}
	}
	return different
}

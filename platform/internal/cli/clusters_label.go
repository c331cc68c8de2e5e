package cli

import (
	"cmp"
	"context"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) labelCommand() *cobra.Command {
	var overwrite bool
	cmd := &cobra.Command{
		Use:               "label NAME KEY=VALUE... KEY-...",
		Short:             "Set and remove a cluster's labels",
		Example:           "  appbahnctl clusters label edge-1 env=prod region=eu canary-",
		Args:              arguments(2, math.MaxInt),
		ValidArgsFunction: firstArgument(a.completeClusters),
		RunE: a.online(func(ctx context.Context, args []string) error {
			change, err := parseLabelChange(args[1:])
			if err != nil {
				return err
			}
			cluster, err := a.client.GetCluster(ctx, args[0])
			if err != nil {
				return err
			}
			for key, value := range change.Set {
				if old, set := cluster.Labels[key]; set && old != value && !overwrite {
					return exitf(exitUsage, "cluster %s already has %s=%s; --overwrite replaces it", cluster.Name, key, old)
				}
			}
			if cluster, err = a.client.LabelCluster(ctx, cluster.Name, change); err != nil {
				return err
			}
			a.data(cluster)
			a.linef("cluster %s labelled: %s", cluster.Name, cmp.Or(formatLabels(cluster.Labels), "no labels"))
			return nil
		}),
	}
	cmd.Flags().BoolVar(&overwrite, "overwrite", false, "allow a label's value to change")
	return cmd
}

func parseLabelChange(args []string) (change admin.LabelsRequest, err error) {
	var pairs []string
	for _, arg := range args {
		if key, remove := strings.CutSuffix(arg, "-"); remove && !strings.Contains(arg, "=") {
			change.Remove = append(change.Remove, key)
		} else {
			pairs = append(pairs, strings.Split(arg, ",")...)
		}
	}
	if change.Set, err = parseLabels(pairs); err != nil {
		return change, err
	}
	for _, key := range change.Remove {
		if _, set := change.Set[key]; set {
			return change, exitf(exitUsage, "the label %q is both set and removed", key)
		}
	}
	return change, nil
}

package cli

import (
	"context"
	"time"

	"github.com/appbahn/tunnel/protocol/admin"
)

// A diff and a ping are questions: the answer is of use only while someone
// waits for it, so they expire with the wait and never stay queued.

// clustersToAsk sets aside the clusters that cannot answer now, each with an
// error, unless the user has said how long to wait.
func (a *app) clustersToAsk(ctx context.Context, t target, timeout time.Duration) (able []admin.Cluster, unable []error, err error) {
	clusters, err := a.clusters(ctx, t)
	if !a.settings.timeoutSet {
		a.settings.timeout = timeout
	}
	for _, cluster := range clusters {
		state, _ := obstacle(&cluster)
		if state != "" && !a.settings.timeoutSet {
			unable = append(unable, withHint(exitf(exitUnfinished, "%s, so it was not asked", state), "With --timeout, appbahnctl waits for it."))
			continue
		}
		if state != "" {
			a.notef("The %s; waiting for it.", state)
		}
		able = append(able, cluster)
	}
	return able, unable, err
}

// awaitAnswer is nil once the cluster has answered with success.
func (a *app) awaitAnswer(wait context.Context, command *admin.Command) error {
	if err := a.await(wait, command); err != nil {
		return err
	}
	if !command.State.Final() || command.State == admin.StateExpired {
		return exitf(exitUnfinished, "%s: cluster %s did not answer", a.gaveUp(wait), command.ClusterName)
	}
	return a.verdict(wait, command)
}

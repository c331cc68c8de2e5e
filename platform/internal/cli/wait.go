package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

const (
	// longPoll is below the time at which common proxies cut a response.
	longPoll  = 10 * time.Second
	firstPoll = 25 * time.Millisecond
	maxPoll   = time.Second
)

// waiting returns the context for one wait, which --timeout ends.
func (a *app) waiting(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx = withRetryMode(ctx, retryUntilDone)
	if a.settings.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, a.settings.timeout)
}

// poll calls check until it reports true or fails. When ctx ends it returns no
// error: the caller knows best what is still missing.
func poll(ctx context.Context, check func() (bool, error)) (bool, error) {
	for pause := firstPoll; ; pause = min(pause*3/2, maxPoll) {
		done, err := check()
		if done || err != nil && ctx.Err() == nil {
			return done, err
		}
		if sleep(ctx, pause) != nil {
			return false, nil
		}
	}
}

// gaveUp says why a wait ended early.
func (a *app) gaveUp(ctx context.Context) string {
	if errors.Is(ctx.Err(), context.Canceled) {
		return "interrupted"
	}
	return "timed out after " + a.settings.timeout.String()
}

// await updates command until it is final or the wait is over.
func (a *app) await(wait context.Context, command *admin.Command) error {
	_, err := poll(wait, func() (bool, error) {
		if command.State.Final() {
			return true, nil
		}
		latest, err := a.client.GetCommand(wait, command.CorrelationID, longPoll)
		if err != nil {
			return false, err
		}
		*command = *latest
		return command.State.Final(), nil
	})
	return err
}

// verdict is nil for a command that succeeded.
func (a *app) verdict(wait context.Context, command *admin.Command) error {
	subject := "command " + command.CorrelationID
	switch {
	case command.State == admin.StateSucceeded:
		return nil
	case command.State.Final():
		return fmt.Errorf("%s in cluster %s: %s", subject, command.ClusterName, outcome(command))
	}
	return withHint(
		exitf(exitUnfinished, "%s: %s stays queued for cluster %s", a.gaveUp(wait), subject, command.ClusterName),
		"Follow it with `appbahnctl commands get %[1]s --wait`, or stop it with `appbahnctl commands cancel %[1]s`.", command.CorrelationID)
}

// outcome words a command's state with its cause.
func outcome(command *admin.Command) string {
	state := strings.ToLower(string(command.State))
	if command.MayStillRun {
		return state + ", but it may have been sent already and may still run"
	}
	return joinSet(": ", state, result(command))
}

// result is the cluster's answer in one line.
func result(command *admin.Command) string {
	switch response := command.Response; {
	case response == nil && command.MayStillRun:
		return "may still run"
	case response == nil:
		return ""
	case response.Status == protocol.AckOk:
		return response.Message
	default:
		return joinSet(": ", string(response.Status), response.Message)
	}
}

// awaitCluster returns the cluster once it meets the condition, and nil if the wait ends first.
func (a *app) awaitCluster(wait context.Context, name string, condition func(*admin.Cluster) bool) (*admin.Cluster, error) {
	var cluster *admin.Cluster
	met, err := poll(wait, func() (_ bool, err error) {
		cluster, err = a.client.GetCluster(wait, name)
		return err == nil && condition(cluster), err
	})
	if !met {
		cluster = nil
	}
	return cluster, err
}

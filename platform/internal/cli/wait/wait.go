// Package wait follows what the platform has stored: commands, rollouts, the
// readiness of a change, and the state of a cluster. It prints progress as it
// comes, and a wait that ends early says what stays queued and how to resume.
package wait

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/appbahn/tunnel/platform/internal/cli/exit"
	"github.com/appbahn/tunnel/platform/internal/cli/output"
	"github.com/appbahn/tunnel/platform/internal/cli/query"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Waiter waits. Its methods take a context from [Waiter.Start], so that several
// waits in a row share one timeout.
type Waiter struct {
	// Client should retry until its context ends, so that a wait outlasts a restart of the platform.
	Client *admin.Client
	Out    *output.Printer
	// Timeout is 0 for none.
	Timeout time.Duration
}

// Start returns a context that ends with the timeout.
func (w Waiter) Start(ctx context.Context) (context.Context, context.CancelFunc) {
	if w.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, w.Timeout)
}

// Unfinished returns the error of a wait that ended early. It says why, and then what is missing.
func (w Waiter) Unfinished(ctx context.Context, format string, args ...any) error {
	why := "timed out after " + w.Timeout.String()
	if errors.Is(ctx.Err(), context.Canceled) {
		why = "interrupted"
	}
	return exit.Errorf(exit.Unfinished, "%s: %s", why, fmt.Sprintf(format, args...))
}

// poll calls check until it reports true or fails. When ctx ends it returns no
// error: the caller knows best what is still missing.
func poll(ctx context.Context, check func() (bool, error)) (bool, error) {
	pauses := backoff.ExponentialBackOff{InitialInterval: 25 * time.Millisecond, MaxInterval: time.Second, Multiplier: 1.5}
	for {
		done, err := check()
		if done || err != nil && ctx.Err() == nil {
			return done, err
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
			return false, nil
		}
	}
}

// Command updates command until it is final or the wait is over. It fails only
// if the command cannot be read; [Waiter.Check] judges the outcome.
func (w Waiter) Command(ctx context.Context, command *admin.Command) error {
	if command.State.Final() {
		return nil
	}
	latest, err := w.Client.WaitCommand(ctx, command.CorrelationID)
	if latest != nil {
		*command = *latest
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// Check returns an error unless the command has succeeded.
func (w Waiter) Check(ctx context.Context, command admin.Command) error {
	id := command.CorrelationID
	switch {
	case command.State == admin.StateSucceeded:
		return nil
	case command.State.Final():
		return fmt.Errorf("command %s in cluster %s: %s", id, command.ClusterName, output.Outcome(command))
	}
	return exit.WithHint(w.Unfinished(ctx, "command %s stays queued for cluster %s", id, command.ClusterName),
		"Follow it with `appbahnctl commands get %[1]s --wait`, or stop it with `appbahnctl commands cancel %[1]s`.", id)
}

// Answer is [Waiter.Command] and [Waiter.Check] for a command that expires with
// the wait, such as a ping, and so does not stay queued.
func (w Waiter) Answer(ctx context.Context, command *admin.Command) error {
	if err := w.Command(ctx, command); err != nil {
		return err
	}
	if !command.State.Final() || command.State == admin.StateExpired {
		return w.Unfinished(ctx, "cluster %s did not answer", command.ClusterName)
	}
	return w.Check(ctx, *command)
}

// Cluster returns a cluster once it meets the condition. If the wait ends first,
// the error is [Waiter.Unfinished] with the text of missing.
func (w Waiter) Cluster(ctx context.Context, name, missing string, condition func(*admin.Cluster) bool) (*admin.Cluster, error) {
	var cluster *admin.Cluster
	met, err := poll(ctx, func() (_ bool, err error) {
		cluster, err = w.Client.GetCluster(ctx, name)
		return err == nil && condition(cluster), err
	})
	if err == nil && !met {
		return nil, w.Unfinished(ctx, "%s", missing)
	}
	return cluster, err
}

// ObjectResults returns what a command did to each object. It is empty for a
// command without objects, and for an ack that came without its payload.
func ObjectResults(command admin.Command) []protocol.ObjectResult {
	var results protocol.ObjectResults
	if command.Response == nil || command.Type.IsCustom() || json.Unmarshal(command.Response.Payload, &results) != nil {
		return nil
	}
	return results.Objects
}

// Mirror gives the mirror half a second to show the objects that commands have
// applied. An ack arrives a moment before the report, so a get on a script's
// next line would miss them. It never fails, since the apply has succeeded.
func (w Waiter) Mirror(ctx context.Context, commands []admin.Command) {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	for _, command := range commands {
		for _, object := range ObjectResults(command) {
			if !object.Unmanaged && !w.inMirror(ctx, command.ClusterName, object) {
				return
			}
		}
	}
}

// inMirror waits until the mirror has the object, as the apply has left it or later.
func (w Waiter) inMirror(ctx context.Context, cluster string, object protocol.ObjectResult) bool {
	isApplied := func(resource admin.Resource) bool {
		sameNamespace := object.Namespace != "" || resource.Namespace == "" || resource.Namespace == "default"
		sameUID := object.UID == "" || resource.UID == "" || resource.UID == object.UID
		return query.RefOf(resource).Group() == object.Group() && sameNamespace && sameUID && resource.Generation >= object.Generation
	}
	filter := admin.ObjectFilter{Kind: object.Kind, Namespace: object.Namespace, Name: object.Name}
	found, _ := poll(ctx, func() (bool, error) {
		resources, err := admin.All(func(page admin.Page) (*admin.List[admin.Resource], error) {
			return w.Client.ListResources(ctx, cluster, filter, page)
		})
		return slices.ContainsFunc(resources, isApplied), err
	})
	return found
}

const (
	// progressInterval is the longest that a call is held, and so how far the
	// progress that is shown may lag.
	progressInterval = 500 * time.Millisecond
	// maxReasons bounds the objects for which a failed wait gives the reason.
	maxReasons = 20
)

func isReady(verdict admin.ChangeReadiness) bool    { return verdict.Readiness == admin.ReadinessReady }
func notReady(verdict admin.ChangeReadiness) bool   { return !isReady(verdict) }
func inProgress(verdict admin.ChangeReadiness) bool { return !verdict.Settled() }
func neverReady(verdict admin.ChangeReadiness) bool { return verdict.Settled() && !isReady(verdict) }

// where returns a new list of the verdicts that match.
func where(verdicts []admin.ChangeReadiness, match func(admin.ChangeReadiness) bool) []admin.ChangeReadiness {
	return slices.DeleteFunc(slices.Clone(verdicts), func(verdict admin.ChangeReadiness) bool { return !match(verdict) })
}

// placeholder stands in for a verdict until the platform has given one.
func placeholder(command admin.Command) admin.ChangeReadiness {
	return admin.ChangeReadiness{
		CorrelationID: command.CorrelationID, ClusterName: command.ClusterName,
		Readiness: admin.ReadinessInProgress, Message: "its status could not be read",
	}
}

// Ready follows the platform's verdicts on one cluster's applies, which have
// succeeded, until all are ready or one never will be. It returns the last
// verdict on each, with an error too.
func (w Waiter) Ready(ctx context.Context, commands []admin.Command) ([]admin.ChangeReadiness, error) {
	verdicts := make([]admin.ChangeReadiness, len(commands))
	for i, command := range commands {
		verdicts[i] = placeholder(command)
	}
	shown := map[protocol.ObjectRef]string{}
	_, err := poll(ctx, func() (bool, error) {
		for i := range verdicts {
			if verdicts[i].Settled() {
				continue
			}
			latest, err := w.Client.GetCommandReadiness(ctx, verdicts[i].CorrelationID, progressInterval)
			if err != nil {
				return false, explainMissingRoute(err, len(shown) > 0)
			}
			verdicts[i] = *latest
			w.showObjects(*latest, shown)
		}
		return slices.ContainsFunc(verdicts, neverReady) || !slices.ContainsFunc(verdicts, notReady), nil
	})
	unready := where(verdicts, notReady)
	if err != nil || len(unready) == 0 {
		return verdicts, err
	}

	objects := 0
	var resume []string
	for _, verdict := range unready {
		objects += verdict.Total - verdict.Ready
		resume = append(resume, "appbahnctl commands get "+verdict.CorrelationID+" --wait-ready")
	}
	summary := "applied, but not ready"
	if objects > 0 {
		summary += ": " + output.Count(objects, "object")
	}
	err = w.explainUnready(ctx, unready, false, summary)
	if slices.ContainsFunc(unready, neverReady) {
		return verdicts, err
	}
	return verdicts, exit.WithHint(err, "Follow it with `%s`.", strings.Join(resume, " && "))
}

// explainMissingRoute rewords the refusal of a platform that cannot judge
// readiness. After a first answer it is only an older replica's, and no error.
func explainMissingRoute(err error, answeredBefore bool) error {
	switch {
	case !protocol.HasCode(err, protocol.CodeNoSuchRoute):
		return err
	case answeredBefore:
		return nil
	}
	return exit.WithHint(exit.Errorf(exit.Failed, "the platform is too old to tell whether a change is ready"),
		"The change itself is not affected. Upgrade the platform, or leave out --wait-ready.")
}

// showObjects prints each object whose state differs from the one in shown, and records it there.
func (w Waiter) showObjects(verdict admin.ChangeReadiness, shown map[protocol.ObjectRef]string) {
	for _, object := range verdict.Objects {
		state := output.Join(": ", string(object.Readiness), object.Message)
		switch {
		case shown[object.Object] == state:
		case object.Readiness == admin.ReadinessReady:
			w.Out.Linef("%s %s", object.Object, output.Join(": ", "ready", object.Message))
		case !verdict.Settled():
			w.Out.Notef("Waiting for %s: %s", object.Object, state)
		}
		shown[object.Object] = state
	}
}

// explainUnready returns an error with the reasons and then the summary. The
// verdicts share maxReasons evenly, and those that will never be ready come first.
func (w Waiter) explainUnready(ctx context.Context, unready []admin.ChangeReadiness, nameClusters bool, summary string) error {
	failed := where(unready, neverReady)
	unready = slices.Concat(failed, where(unready, inProgress))
	share := max(1, maxReasons/len(unready))
	var lines []error
	for _, verdict := range unready[:min(len(unready), maxReasons)] {
		reasons := reasonsOf(verdict)
		for _, reason := range reasons[:min(len(reasons), share)] {
			if nameClusters {
				reason = verdict.ClusterName + ": " + reason
			}
			lines = append(lines, errors.New(reason))
		}
	}
	if len(failed) > 0 {
		return errors.Join(append(lines, exit.Errorf(exit.Failed, "%s", summary))...)
	}
	return errors.Join(append(lines, w.Unfinished(ctx, "%s", summary))...)
}

// reasonsOf returns a line for each object that is not ready.
func reasonsOf(verdict admin.ChangeReadiness) []string {
	if len(verdict.Objects) == 0 {
		return []string{fmt.Sprintf("command %s is not known to be ready: %s", verdict.CorrelationID, verdict.Message)}
	}
	var reasons []string
	for _, object := range verdict.Objects {
		if object.Readiness == admin.ReadinessReady {
			continue
		}
		reason := fmt.Sprintf("%s is not ready: %s", object.Object, output.Join(": ", string(object.Readiness), object.Message))
		if warning := object.LastWarning; warning != nil {
			reason += fmt.Sprintf("; last warning: %s: %s (%s ago)", warning.Reason, warning.Message, output.Age(warning.LastSeenAt))
		}
		reasons = append(reasons, reason)
	}
	return reasons
}

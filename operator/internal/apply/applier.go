// Package apply carries out apply-resource, delete-resource and diff-resource
// on any kind, within the cluster owner's rules.
package apply

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/appbahn/tunnel/operator/internal/catalog"
	"github.com/appbahn/tunnel/operator/internal/lease"
	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

const (
	fieldManager = "appbahn-tunnel"
	// reportingTime is left to a command, past its deadline, to return its results.
	reportingTime = 30 * time.Second
)

// Config is all required, but for Adopt.
type Config struct {
	Objects dynamic.Interface
	// Metadata serves every call that needs no content: its answers are
	// cheaper to read, and never hold a Secret's data.
	Metadata metadata.Interface
	Catalog  *catalog.Catalog
	Rules    *scope.Rules
	// Adopt lets an apply take over an existing object that is not managed.
	Adopt bool
	// Fence is called between the read of an object and the write that depends
	// on it. After [lease.ErrLost] the command is left to the next leader.
	Fence func(context.Context) error
	// LastSeen is a read of a managed object that may be out of date, or else zero.
	LastSeen func(protocol.ObjectRef) metav1.ObjectMeta
	// Timeout bounds a command, retries included.
	Timeout time.Duration
}

// Applier is safe for commands that run side by side.
type Applier struct{ config Config }

// New does no I/O.
func New(config Config) *Applier { return &Applier{config: config} }

// Register adds the three handlers to a client that has not started.
func (a *Applier) Register(client *tunnel.Client) error {
	timeout := a.config.Timeout + reportingTime
	return errors.Join(
		tunnel.Handle(client, protocol.CommandApply, a.Apply, tunnel.HandlerOptions[protocol.ApplyPayload]{Order: a.applyOrder, Timeout: timeout}),
		tunnel.Handle(client, protocol.CommandDiff, a.Diff, tunnel.HandlerOptions[protocol.ApplyPayload]{Order: a.diffOrder, Timeout: timeout}),
		tunnel.Handle(client, protocol.CommandDelete, a.Delete, tunnel.HandlerOptions[protocol.DeletePayload]{Order: a.deleteOrder, Timeout: timeout}),
	)
}

// Apply takes Namespaces and CRDs first. An object that fails does so alone.
func (a *Applier) Apply(ctx context.Context, payload protocol.ApplyPayload) (protocol.ObjectResults, error) {
	targets := manifestTargets(payload.Objects)
	return a.execute(ctx, targets, func(ctx context.Context) {
		foundations, rest := splitFoundations(a.distinct(targets))
		a.runRounds(ctx, foundations, a.apply)
		a.runRounds(ctx, rest, a.apply)
	})
}

// Delete takes Namespaces and CRDs last.
func (a *Applier) Delete(ctx context.Context, payload protocol.DeletePayload) (protocol.ObjectResults, error) {
	targets := refTargets(payload.Objects)
	return a.execute(ctx, targets, func(ctx context.Context) {
		foundations, rest := splitFoundations(targets)
		a.runRounds(ctx, rest, a.delete)
		a.runRounds(ctx, foundations, a.delete)
	})
}

// Diff says what Apply would do, and changes nothing.
func (a *Applier) Diff(ctx context.Context, payload protocol.ApplyPayload) (protocol.ObjectResults, error) {
	targets := manifestTargets(payload.Objects)
	return a.execute(ctx, targets, func(ctx context.Context) {
		foundations, rest := splitFoundations(a.distinct(targets))
		a.runRounds(ctx, foundations, a.diffAfter(plan{}))
		a.runRounds(ctx, rest, a.diffAfter(planOf(foundations)))
	})
}

func (a *Applier) execute(ctx context.Context, targets []*target, work func(context.Context)) (protocol.ObjectResults, error) {
	if len(targets) == 0 {
		return protocol.ObjectResults{}, tunnel.Fail(protocol.AckInvalidArgument, errors.New("the command has no objects"))
	}
	workCtx, cancel := context.WithTimeout(ctx, a.config.Timeout)
	defer cancel()
	work(workCtx)
	results, err := summarize(targets)
	// The first ack wins, so a failure that comes from being stopped or deposed must not be sent.
	if err != nil && (errors.Is(ctx.Err(), context.Canceled) || errors.Is(a.config.Fence(context.WithoutCancel(ctx)), lease.ErrLost)) {
		return protocol.ObjectResults{}, tunnel.ErrAbandon
	}
	return results, err
}

// summarize fails the command with the status of its first failed object.
func summarize(targets []*target) (protocol.ObjectResults, error) {
	results := protocol.ObjectResults{Objects: make([]protocol.ObjectResult, len(targets))}
	var failed []protocol.ObjectResult
	for i, t := range targets {
		results.Objects[i] = t.report()
		if results.Objects[i].Outcome == protocol.OutcomeFailed {
			failed = append(failed, results.Objects[i])
		}
	}
	if len(failed) == 0 {
		return results, nil
	}
	message := failed[0].Message
	if failed[0].Validate() == nil {
		message = failed[0].String() + ": " + message
	}
	if len(targets) > 1 {
		message = fmt.Sprintf("%s (%d of %d objects failed)", message, len(failed), len(targets))
	}
	return results, tunnel.Fail(failed[0].Status, errors.New(message))
}

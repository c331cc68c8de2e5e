package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/appbahn/tunnel/operator/internal/catalog"
	"github.com/appbahn/tunnel/protocol"
)

const (
	// sideBySide is the number of one command's objects in flight.
	sideBySide = 32
	// tryTimeout is above the 30 s for which a webhook may hold a request.
	tryTimeout = 40 * time.Second
	// conflictRetries need no pause: someone else wrote, and a new read settles it.
	conflictRetries = 20
	firstPause      = 100 * time.Millisecond
	maxPause        = 2 * time.Second
)

// step makes one try at one object, and sets its Outcome if it succeeds.
type step func(context.Context, try, *target) error

// try is what a step knows of the tries before it.
type try struct {
	round int
	// first holds until any request for the object has failed.
	first bool
	// discover asks the API server for its kinds, at most once in a round.
	discover func() (*catalog.Kinds, error)
}

// runRounds tries every object once, then again those that met a passing
// error, so that objects that wait never keep the others from their turn.
func (a *Applier) runRounds(ctx context.Context, targets []*target, run step) {
	pause := firstPause
	targets = slices.DeleteFunc(slices.Clone(targets), (*target).done)
	for round := 0; len(targets) > 0 && ctx.Err() == nil; round++ {
		a.runRound(ctx, round, targets, run)
		if targets = slices.DeleteFunc(targets, (*target).done); len(targets) == 0 {
			return
		}
		select {
		case <-time.After(wait.Jitter(pause, 0.2)):
		case <-ctx.Done():
		}
		pause = min(2*pause, maxPause)
	}
	for _, t := range targets {
		cause := t.lastErr
		if cause == nil {
			cause = errors.New("the API server did not get to it in time")
		}
		t.fail(protocol.AckTimeout, fmt.Errorf("gave up after %s (OPERATOR_COMMAND_TIMEOUT): %w", a.config.Timeout, cause))
	}
}

func (a *Applier) runRound(ctx context.Context, round int, targets []*target, run step) {
	discover := sync.OnceValues(func() (*catalog.Kinds, error) { return a.config.Catalog.Refresh(ctx) })
	var group errgroup.Group
	group.SetLimit(sideBySide)
	for _, t := range targets {
		group.Go(func() error {
			settle(ctx, t, tryThroughConflicts(ctx, try{round: round, first: round == 0, discover: discover}, t, run))
			return nil
		})
	}
	_ = group.Wait() // Each error is with its target.
}

func tryThroughConflicts(ctx context.Context, try try, t *target, run step) error {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	err := run(ctx, try, t)
	try.first = false
	for retries := 0; apierrors.IsConflict(err) && retries < conflictRetries; retries++ {
		err = run(ctx, try, t)
	}
	return err
}

func settle(ctx context.Context, t *target, err error) {
	if err == nil {
		return
	}
	if status, final := verdict(err); final {
		t.fail(status, err)
		return
	}
	t.kindInDoubt = t.kindInDoubt || isPathNotFound(err)
	if ctx.Err() == nil || t.lastErr == nil { // The deadline itself explains less than the error before it.
		t.lastErr = err
	}
}

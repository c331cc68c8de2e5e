package apply

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/appbahn/tunnel/protocol"
)

func targetsOfKinds(kinds ...string) []*target {
	var refs []protocol.ObjectRef
	for _, kind := range kinds {
		refs = append(refs, protocol.ObjectRef{APIVersion: "v1", Kind: kind, Namespace: "shop", Name: "a"})
	}
	targets := refTargets(refs)
	for _, t := range targets {
		t.place = placeOf(t, true)
	}
	return targets
}

func TestRoundsBackOffUntilTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		var tries []time.Time
		targets := targetsOfKinds("ConfigMap")
		new(Engine).runRounds(ctx, targets, work{step: func(context.Context, attempt, *target) error {
			tries = append(tries, time.Now())
			return errors.New("connection refused")
		}})

		for i, millis := range []int{100, 200, 400, 800, 1600, 2000, 2000, 2000} {
			pause, least := tries[i+1].Sub(tries[i]), time.Duration(millis)*time.Millisecond
			require.GreaterOrEqual(t, pause, least)
			require.LessOrEqual(t, pause, least*12/10)
		}
		failure := targets[0].finalResult().Err
		require.Equal(t, ReasonTimeout, failure.Reason)
		require.EqualError(t, failure, "connection refused")
	})
}

func TestAnObjectThatKeepsFailingHoldsUpItsFollowerOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		var held time.Duration
		new(Engine).runRounds(ctx, targetsOfKinds("ConfigMap", "Pod"), work{ordered: true, step: func(_ context.Context, _ attempt, t *target) error {
			if t.Kind == "ConfigMap" {
				return errors.New("connection refused")
			}
			held, t.Outcome = time.Since(start), protocol.OutcomeCreated
			return nil
		}})
		require.GreaterOrEqual(t, held, maxHold)
		require.Less(t, held, maxHold+3*time.Second)
	})
}

func TestARefusalIsFinalOnceNothingWasWrittenShortlyBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		targets := targetsOfKinds("ConfigMap", "Pod")
		new(Engine).runRounds(t.Context(), targets, work{ordered: true, step: func(_ context.Context, _ attempt, t *target) error {
			if t.Kind == "Pod" {
				return apierrors.NewForbidden(schema.GroupResource{}, "a", errors.New("no"))
			}
			t.Outcome = protocol.OutcomeCreated
			return nil
		}})
		require.GreaterOrEqual(t, time.Since(start), settleTime)
		require.Less(t, time.Since(start), 2*time.Second)
		require.Equal(t, ReasonForbidden, targets[1].finalResult().Err.Reason)
	})
}

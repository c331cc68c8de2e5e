package longpoll

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func never() (bool, error) { return false, nil }

func TestChecksSlowDownAndTheLastIsAtTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var at []int64
		require.NoError(t, Hold(t.Context(), 2*time.Second, nil, func() (bool, error) {
			at = append(at, time.Since(began).Milliseconds())
			return false, nil
		}))
		require.Equal(t, []int64{0, 20, 60, 140, 300, 620, 1120, 1620, 2000}, at)
	})
}

func TestOneCheckIsEnoughWithNoWaitAResultOrAnError(t *testing.T) {
	for name, c := range map[string]struct {
		wait    time.Duration
		settled bool
		err     error
	}{"no wait": {}, "settled": {wait: time.Hour, settled: true}, "failed": {wait: time.Hour, err: errors.New("down")}} {
		synctest.Test(t, func(t *testing.T) {
			checks := 0
			require.Equal(t, c.err, Hold(t.Context(), c.wait, nil, func() (bool, error) {
				checks++
				return c.settled, c.err
			}), name)
			require.Equal(t, 1, checks, name)
		})
	}
}

func TestAShutdownEndsTheWaitWithoutAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, stopping := time.Now(), make(chan struct{})
		time.AfterFunc(time.Second, func() { close(stopping) })
		require.NoError(t, Hold(t.Context(), time.Hour, stopping, never))
		require.Equal(t, time.Second, time.Since(began))
	})
}

func TestTheEndOfTheContextIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, Hold(ctx, time.Hour, nil, never), context.DeadlineExceeded)
	})
}

package wait_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel/internal/wait"
)

func TestDelaysLieBetweenHalfOfTheirBoundAndTheBound(t *testing.T) {
	for range 1000 {
		delays := wait.Backoff(time.Second, 5*time.Second)
		for _, bound := range []float64{1, 2, 4, 5, 5} {
			require.InDelta(t, bound*0.75, delays.NextBackOff().Seconds(), bound*0.25+1e-6)
		}
		require.LessOrEqual(t, wait.Backoff(time.Hour, time.Second).NextBackOff(), time.Second)
		require.Positive(t, wait.Jitter(math.MaxInt64))
	}
}

func TestRetryGoesOnUntilItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		err := wait.Retry(ctx, wait.Backoff(time.Second, time.Minute), func() error { return errors.New("not yet") })
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestRaisesThatNobodySawCutOneSleepShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signal, began := wait.NewSignal(), time.Now()
		signal.Raise()
		signal.Raise()
		require.True(t, wait.Sleep(t.Context(), time.Hour, signal))
		require.True(t, wait.Sleep(t.Context(), time.Minute, signal))
		require.Equal(t, time.Minute, time.Since(began))
	})
}

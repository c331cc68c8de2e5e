package dispatch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAStreamThatIsBusyAloneNeverWaits(t *testing.T) {
	var p pacer
	var earlier time.Time
	for now := time.Unix(0, 0); now.Before(time.Unix(1, 0)); now = now.Add(time.Millisecond) {
		require.Equal(t, now, p.wrote(earlier, now))
		earlier = now
	}
}

func TestAStreamIsDelayedForEachOtherBusyOne(t *testing.T) {
	var p pacer
	start, never := time.Unix(0, 0), time.Time{}
	delayAt := func(earlier time.Time, elapsed time.Duration) time.Duration {
		return p.wrote(earlier, start.Add(elapsed)).Sub(start.Add(elapsed))
	}
	for others := range 500 {
		require.Equal(t, min(time.Duration(others)*delayPerStream, maxDelay), delayAt(never, 0))
	}
	require.Equal(t, maxDelay, delayAt(start, maxDelay), "the last period still counts")
	require.Zero(t, delayAt(start, 3*maxDelay), "the others have gone quiet")
}

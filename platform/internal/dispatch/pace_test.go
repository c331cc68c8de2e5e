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

func TestAStreamWaitsOneTurnForEachOtherBusyOne(t *testing.T) {
	var p pacer
	start, never := time.Unix(0, 0), time.Time{}
	holdAt := func(earlier time.Time, elapsed time.Duration) time.Duration {
		return p.wrote(earlier, start.Add(elapsed)).Sub(start.Add(elapsed))
	}
	for others := range 500 {
		require.Equal(t, min(time.Duration(others)*turnLength, maxHold), holdAt(never, 0))
	}
	require.Equal(t, maxHold, holdAt(start, maxHold), "the last period still counts")
	require.Zero(t, holdAt(start, 3*maxHold), "the others have gone quiet")
}

package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDurationsTakeDaysAndNeverRoundToNoLimit(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]time.Duration{"7d": 7 * day, "1d12h": 36 * time.Hour, "1ms": time.Second, "0": 0} {
		var flag durationFlag
		require.NoError(t, flag.Set(text))
		require.EqualValues(t, want.Seconds(), flag.seconds(), text)
	}
}

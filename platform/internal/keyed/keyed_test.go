package keyed

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAValueIsSharedUntilItsLastUserReleasesIt(t *testing.T) {
	var values Values[int]
	made := 0
	create := func() int {
		made++
		return made
	}
	first, releaseFirst := values.Acquire("a", create)
	second, releaseSecond := values.Acquire("a", create)
	other, releaseOther := values.Acquire("b", create)
	require.Equal(t, []int{1, 1, 2}, []int{first, second, other})

	releaseFirst()
	value, held := values.Peek("a")
	require.True(t, held)
	require.Equal(t, 1, value)

	releaseSecond()
	releaseOther()
	_, held = values.Peek("a")
	require.False(t, held)
	require.Empty(t, values.entries)
}

func TestALockHoldsUpOnlyItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks Locks
		lock := func(name string) func() {
			unlock, err := locks.Lock(t.Context(), name)
			require.NoError(t, err)
			return unlock
		}
		began := time.Now()
		time.AfterFunc(time.Minute, lock("a"))
		lock("b")()
		require.Zero(t, time.Since(began))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := locks.Lock(ctx, "a")
		require.ErrorIs(t, err, context.DeadlineExceeded)

		lock("a")()
		require.Equal(t, time.Minute, time.Since(began))
		synctest.Wait()
		require.Empty(t, locks.slots.entries, "nothing is kept for an idle name, or for a caller who gave up")
	})
}

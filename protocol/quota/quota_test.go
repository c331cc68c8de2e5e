package quota_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol/quota"
)

func TestMemoryIsRoundedUpForEachReplica(t *testing.T) {
	want := quota.Amounts{quota.Apps: 1, quota.Replicas: 3, quota.Millicores: 750, quota.Mebibytes: 3 * 96}
	require.Equal(t, want, quota.OfApp(3, 250, 100_000_000))
	require.Equal(t, quota.Amounts{quota.Apps: 1}, quota.OfApp(0, 250, 1<<30), "a stopped App still counts as one")
}

func TestASumNeverWrapsAround(t *testing.T) {
	var sum quota.Amounts
	for range 5 {
		sum = sum.Plus(quota.OfApp(math.MaxInt32, 1, 1<<50))
	}
	require.EqualValues(t, 5, sum[quota.Apps])
	require.EqualValues(t, int64(math.MaxInt64), sum[quota.Mebibytes])
}

func TestCoveringTakesEveryMeasure(t *testing.T) {
	many, large := quota.OfApp(4, 100, 0), quota.OfApp(1, 1000, 0)
	require.False(t, many.Covers(large))
	require.False(t, large.Covers(many))
	require.True(t, many.Max(large).Covers(many))
	require.True(t, many.Max(large).Covers(large))
}

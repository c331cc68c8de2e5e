package mirror

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol/quota"
)

func TestAnAppIsCountedWhateverItsSpecHolds(t *testing.T) {
	for spec, want := range map[string]quota.Amounts{
		`{}`: {1, 1, 0, 0},
		`{"replicas": 3, "cpu": "0.1", "memory": "100M"}`: {1, 3, 300, 3 * 96},
		`{"replicas": -1, "cpu": 2}`:                      {1, 0, 0, 0},
		`{"cpu": "-1", "memory": ["1Gi"]}`:                {1, 1, 0, 0},
		`{"cpu": "1e99", "memory": "9Ei"}`:                {1, 1, math.MaxInt32, math.MaxInt32},
		`{"cpu": "1e999999999"}`:                          {1, 1, 0, 0},
	} {
		require.Equal(t, want, amountsOf([]byte(`{"spec": `+spec+`}`)), spec)
	}
}

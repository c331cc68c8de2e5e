package harness

import (
	"time"

	"github.com/stretchr/testify/require"
)

// RequirePingWithin requires that most of five pings take less than limit. A
// path that delays commands delays them all, and a busy machine only some.
func (p *Platform) RequirePingWithin(cluster string, limit time.Duration) {
	p.t.Helper()
	var took []time.Duration
	quick := 0
	for quick < 3 && len(took) < 5 {
		began := time.Now()
		p.Ping(cluster)
		if took = append(took, time.Since(began)); took[len(took)-1] < limit {
			quick++
		}
	}
	require.Equal(p.t, 3, quick, "pings took %v, against a limit of %s", took, limit)
}

package platform_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

// A failover to a standby that lags takes commands from under an open stream,
// whose cursor would then pass over the next ones.
func TestAStreamEndsWhenItsQueueCountsBackwards(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, s := p.connected("prod")
		s.expectPings(p.pings("prod", 3)...)

		db := p.database()
		for _, statement := range []string{"DELETE FROM tunnel_command", "UPDATE tunnel_queue SET last_sequence = 0"} {
			_, err := db.ExecContext(t.Context(), statement)
			require.NoError(t, err)
		}
		next := p.ping("prod")

		s.expectEnd()
		o.connect(protocol.StreamQuery{}).expectPings(next)
	})
}

package platform_test

import (
	"testing"

	"github.com/appbahn/tunnel/protocol"
)

// A failover to a standby that lags takes commands from under an open stream,
// whose cursor would then pass over the next ones.
func TestAStreamEndsWhenItsQueueCountsBackwards(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, s := p.connected("prod")
		s.expectPings(p.pings("prod", 3)...)

		p.loseCommands()
		next := p.ping("prod")

		s.expectEnd()
		o.connect(protocol.StreamQuery{}).expectPings(next)
	})
}

func TestAPollDoesNotContinueASessionWhoseQueueCountedBackwards(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		p.ping("prod")
		sessionID := o.poll("", 0).hello.SessionID
		waiting := o.poll(sessionID, 1)

		p.loseCommands()
		next := p.ping("prod")

		waiting.expectEnd()
		o.poll(sessionID, 1).expectPings(next)
	})
}

func (p *replica) loseCommands() {
	for _, statement := range []string{"DELETE FROM tunnel_command", "UPDATE tunnel_queue SET last_sequence = 0"} {
		must(p.database().ExecContext(p.ctx, statement))(p.t)
	}
}

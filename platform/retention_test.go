package platform_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestRetentionRemovesOnlyWhatIsFinal(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		unfinished, running := p.ping("prod"), p.rollOut(admin.RolloutRequest{All: true}).ID
		kept := []string{unfinished, p.rolloutCommands(running)[0].CorrelationID}
		key := withHeader("Idempotency-Key", "once")
		acked := p.tryEnqueue("prod", pingRequest(), key).accepted().CorrelationID
		o.ack(acked)
		o.ack(p.rolloutCommands(p.rollOut(admin.RolloutRequest{All: true}).ID)[0].CorrelationID)
		o.report(synced(configMap("a")), warning("a", "crashed", time.Time{}))

		eventually(t, "what is final has gone", func() bool {
			return len(p.commands("prod", admin.CommandFilter{})) == len(kept) && len(o.events(admin.ObjectFilter{})) == 0 &&
				len(must(p.admin.ListRollouts(p.ctx, admin.Page{}))(t).Items) == 1
		})
		o.connect(protocol.StreamQuery{}).expectPings(kept...)
		o.requireMirror("a")
		require.Len(t, p.audit(admin.AuditFilter{Action: "command.enqueue"}), 2)
		require.EqualValues(t, 5, p.tryEnqueue("prod", pingRequest(), key).accepted().Sequence, "the key is free, and numbers go on")
	}, func(c *platform.Config) { c.Retention = 500 * time.Millisecond })
}

func TestTheAuditTrailHasItsOwnRetention(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		id := p.ping("prod")
		o.ack(id)
		o.report(protocol.AdmissionDenied{Type: protocol.EventAdmissionDenied, Object: configMapRef("a")})
		eventually(t, "both trails are empty", func() bool {
			admissions := must(p.admin.ListAdmissions(p.ctx, "prod", admin.ObjectFilter{}, admin.Page{}))(t).Items
			return len(p.audit(admin.AuditFilter{}))+len(admissions) == 0
		})
		p.requireState(id, admin.StateSucceeded)
	}, func(c *platform.Config) { c.AuditRetention = 500 * time.Millisecond })
}

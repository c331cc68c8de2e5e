package tunnel_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

// holdAck keeps the platform from storing that ack until the gate opens.
func holdAck(p *platform, id string) gate {
	held := newGate(p.t)
	p.on(func(w http.ResponseWriter, c call) bool {
		select {
		case <-held.opened:
			return false
		default:
			return c.acks(id) && refuse(w, http.StatusServiceUnavailable, protocol.CodeUnavailable)
		}
	})
	return held
}

func TestLaterCommandWaitsUntilTheEarlierAckIsStored(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	o := newOperator(p).start()
	stored := holdAck(p, "first")
	s := p.accept()
	s.command(typeWork, "first", onA)
	s.command(typeWork, "second", onA)
	s.command(typeWork, "unrelated", onB)

	p.awaitAck("unrelated")
	o.awaitLog("cannot deliver an ack yet")
	s.settle()
	require.ElementsMatch(t, []string{"first", "unrelated"}, o.runs())
	stored.open()
	p.awaitAck("second")
}

func TestSharedKeysRunTogetherBetweenExclusiveOnes(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	o := newOperator(p).start()
	create, one := o.hold("create"), o.hold("one")
	s := p.accept()
	s.command(typeWork, "create", onA)
	s.command(typeWork, "one", `{"Shared":["a"]}`)
	s.command(typeWork, "two", `{"Shared":["a","a"]}`)
	s.command(typeWork, "delete", `{"Exclusive":["a"],"Shared":["a"]}`)
	o.awaitRun("create")
	s.settle()
	require.Equal(t, []string{"create"}, o.runs())

	create.open()
	p.awaitAck("two")
	s.settle()
	require.NotContains(t, o.runs(), "delete")
	one.open()
	p.awaitAck("delete")
}

func TestCommandWithNoKeysRunsAlone(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	o := newOperator(p)
	require.NoError(t, tunnel.Handle(o.Client, "test.example/alone", o.work, tunnel.HandlerOptions[tunnel.OrderKeys]{}))
	before := o.start().hold("before")
	s := p.accept()
	s.command(typeWork, "before", onA)
	s.command("test.example/alone", "alone", "{}")
	s.command(typeWork, "after", onB)
	s.settle()
	before.open()
	p.awaitAck("after")
	require.Equal(t, []string{"before", "alone", "after"}, o.runs())
}

func TestRepeatsAreDroppedUntilAStreamOpensAfterTheAck(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	o := newOperator(p).start()
	running := o.hold("once")
	first := p.accept()
	first.command(typeWork, "once", onA)
	first.command(typeWork, "once", onA)
	o.awaitRun("once")
	first.close()

	// This stream was asked for before the ack, and so may carry the command.
	second := p.request()
	running.open()
	p.awaitAck("once")
	second.hello().command(typeWork, "behind", onA)
	p.awaitAck("behind")
	second.command(typeWork, "once", onA)
	second.command(typeWork, "last", onA)
	p.awaitAck("last")
	require.Equal(t, []string{"once", "behind", "last"}, o.runs())
	second.close()

	// Only a restored database sends it now, and then wants it run.
	third := p.accept()
	third.command(typeWork, "once", onA)
	third.command(typeWork, "restored", onA)
	p.awaitAck("restored")
	require.Equal(t, []string{"once", "behind", "last", "once", "restored"}, o.runs())
}

func TestStreamIsRenewedOnceTooMuchIsRemembered(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	o := newOperator(p)
	o.RememberAtMost(2000)
	o.start()
	first := p.accept()
	for i := range 2000 {
		first.command(protocol.CommandPing, fmt.Sprint("early-", i), "{}")
	}
	eventually(t, o.RemembersTooMuch, "the acks")
	for i := range 2000 {
		first.command(protocol.CommandPing, fmt.Sprint(i), "{}")
	}
	p.accept().settle()
	require.False(t, o.RemembersTooMuch())
}

func TestWhatHadNotBegunEndsWithItsSession(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	o := newOperator(p).start()
	running := o.hold("running")
	first := p.accept()
	first.command(typeWork, "running", onA)
	first.command(typeWork, "cancelled", `{"Exclusive":["a","b"]}`)
	first.command(typeWork, "kept", onA)
	o.awaitRun("running")
	first.settle()
	first.close()

	second := p.accept()
	second.command(typeWork, "running", onA)
	second.command(typeWork, "kept", onA)
	second.command(typeWork, "freed", onB)
	p.awaitAck("freed")
	running.open()
	p.awaitAck("kept")
	require.Equal(t, []string{"running", "freed", "kept"}, o.runs())
}

func TestAbandonedCommandRunsOnTheNextSession(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	o := newOperator(p)
	var runs atomic.Int32
	require.NoError(t, tunnel.Handle(o.Client, "test.example/fenced", func(context.Context, struct{}) (struct{}, error) {
		if runs.Add(1) == 1 {
			return struct{}{}, fmt.Errorf("not the leader: %w", tunnel.ErrAbandon)
		}
		return struct{}{}, nil
	}, tunnel.HandlerOptions[struct{}]{}))
	o.start()
	first := p.accept()
	first.command("test.example/fenced", "fenced", "{}")
	first.command(typeWork, "behind", onA)
	o.awaitLog("left a command")
	first.settle()
	require.False(t, p.acked("fenced"))
	require.Empty(t, o.runs())
	first.close()

	second := p.accept()
	second.command("test.example/fenced", "fenced", "{}")
	second.command(typeWork, "behind", onA)
	p.awaitAck("behind")
	require.Equal(t, protocol.AckOk, p.awaitAck("fenced").Status)
}

func TestBacklogStaysWithThePlatform(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	metrics := newRegistry()
	o := newOperator(p, metrics.attach).start()
	head := o.hold("0")
	s := p.accept()
	const commands = 40
	payload := `{"Exclusive":["a"],"filler":"` + strings.Repeat("x", 1<<20) + `"}`
	go func() {
		for i := range commands {
			s.command(typeWork, fmt.Sprint(i), payload)
		}
	}()
	inFlight := func() float64 { return metrics.value(t, "appbahn_operator_commands_in_flight") }
	eventually(t, func() bool { return inFlight() >= 16 }, "the queue to fill")
	require.Never(t, func() bool { return inFlight() > 16 }, 500*time.Millisecond, 10*time.Millisecond)
	head.open()
	p.awaitAck(fmt.Sprint(commands - 1))
	require.Len(t, o.runs(), commands)
}

func TestShutdownFinishesWhatBeganAndSaysGoodbyeLast(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	metrics := newRegistry()
	o := newOperator(p, metrics.attach).start()
	running := o.hold("begun")
	s := p.accept()
	s.command(typeWork, "begun", onA)
	s.command(typeWork, "waiting", onA)
	o.awaitRun("begun")
	s.settle()

	go o.stop()
	receive(t, s.ended, "the stream to close")
	eventually(t, func() bool { return metrics.value(t, "appbahn_operator_commands_in_flight") == 1 }, "the waiting command to be dropped")
	require.NoError(t, o.ReportCustom("test.example/last-words", "bye"))
	running.open()
	o.stop()
	require.Equal(t, []string{"begun"}, o.runs())
	require.Equal(t, protocol.AckOk, p.awaitAck("begun").Status)
	require.Len(t, eventsOf[protocol.CustomEvent](p, "test.example/last-words"), 1)
	require.Equal(t, protocol.PathGoodbye, p.calls[len(p.calls)-1].path)
	require.Equal(t, tunnel.StateStopped, o.Status().State)
}

func TestShutdownDoesNotFailWhatItInterrupts(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	o := newOperator(p, shortGrace).start()
	o.hold("slow")
	p.accept().command(typeWork, "slow", onA)
	o.awaitRun("slow")
	o.stop()
	require.False(t, p.acked("slow"))
}

package tunnel_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

func TestOnlyThePlatformCanSayThatAnAckIsStored(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		answer func(http.ResponseWriter)
		stored bool
	}{
		"the platform's 404": {func(w http.ResponseWriter) { refuse(w, 404, protocol.CodeCommandNotFound) }, true},
		"a proxy's 404":      {func(w http.ResponseWriter) { refuse(w, 404, "") }, false},
		"a mangled path":     {func(w http.ResponseWriter) { refuse(w, 404, protocol.CodeNoSuchRoute) }, false},
		"a sign-in page":     {func(w http.ResponseWriter) { _, _ = w.Write([]byte("<html>")) }, false},
		"a redirect":         {func(w http.ResponseWriter) { w.Header().Set("Location", "/"); w.WriteHeader(http.StatusFound) }, false},
		"a cut connection":   {func(http.ResponseWriter) { panic(http.ErrAbortHandler) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPlatform(t)
			var answers atomic.Int32
			p.on(func(w http.ResponseWriter, made call) bool {
				if !made.acks("first") || answers.Add(1) > 2 {
					return false
				}
				c.answer(w)
				return true
			})
			newOperator(p).start()
			s := p.accept()
			s.command(typeWork, "first", onA)
			s.command(typeWork, "second", onA)
			p.awaitAck("second")
			require.Equal(t, !c.stored, p.acked("first"), "whether the ack was sent until the platform had it")
		})
	}
}

func TestAckThatIsTooLargeLosesOnlyItsPayload(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	p.on(func(w http.ResponseWriter, c call) bool { return len(c.body) > 4000 && refuse(w, 413, "") })
	o := newOperator(p)
	require.NoError(t, tunnel.Handle(o.Client, "t/fill", func(_ context.Context, size int) (string, error) {
		return strings.Repeat("x", size), nil
	}, tunnel.HandlerOptions[int]{Concurrent: true}))
	o.start()
	s := p.accept()
	for size := 500; size <= 10_000; size += 1000 {
		s.command("t/fill", fmt.Sprint(size), fmt.Sprint(size))
	}
	for size := 500; size <= 10_000; size += 1000 {
		response := p.awaitAck(fmt.Sprint(size))
		require.Equal(t, protocol.AckOk, response.Status)
		require.Equal(t, size < 4000, len(response.Payload) == size+2)
	}
}

func TestAckThatAFirewallRefusesKeepsItsStatus(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	p.on(func(w http.ResponseWriter, c call) bool {
		return strings.Contains(c.body, "DROP TABLE") && refuse(w, 403, "")
	})
	o := newOperator(p)
	require.NoError(t, tunnel.Handle(o.Client, "t/echo", func(_ context.Context, text string) (string, error) {
		return text, nil
	}, tunnel.HandlerOptions[string]{}))
	o.start()
	p.accept().command("t/echo", "refused", `"DROP TABLE"`)

	response := p.awaitAck("refused")
	require.Equal(t, protocol.AckOk, response.Status)
	require.Contains(t, response.Message, "a proxy refused it")
}

func TestWaitingAcksShareARequestWhereThatIsOffered(t *testing.T) {
	t.Parallel()
	for _, offered := range []bool{true, false} {
		p := newPlatform(t)
		metrics, slow := newRegistry(), newGate(t)
		newOperator(p, metrics.attach).start()
		s := p.accept(func(hello *protocol.HelloAck) {
			if !offered {
				hello.Features = nil
			}
		})
		p.on(func(http.ResponseWriter, call) bool { <-slow.opened; return false })
		const commands = 100
		for i := range commands {
			s.command(protocol.CommandPing, fmt.Sprint(i), "{}")
		}
		eventually(t, func() bool { return metrics.value(t, "appbahn_operator_commands_total") == commands }, "all to run")
		slow.open()
		for i := range commands {
			p.awaitAck(fmt.Sprint(i))
		}
		batches := len(p.callsTo(protocol.PathAcks))
		require.Equal(t, offered, batches > 0)
		require.Less(t, batches, 10)
	}
}

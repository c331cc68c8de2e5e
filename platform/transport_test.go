package platform_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// send writes a request by hand, and returns a function that reads the response.
func (p *replica) send(format string, args ...any) func() *http.Response {
	conn := must(net.Dial("tcp", strings.TrimPrefix(p.url, "http://")))(p.t)
	p.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(p.t, conn.(*net.TCPConn).SetReadBuffer(socketBytes))
	require.NoError(p.t, conn.SetDeadline(time.Now().Add(2*waitTimeout)))
	must(fmt.Fprintf(conn, format, args...))(p.t)
	return func() *http.Response {
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(p.t, err)
		return response
	}
}

//nolint:bodyclose // The connections are closed with the test.
func TestAProxyMaySpeakHTTP10(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		for _, poll := range []bool{false, true} {
			id := p.ping("prod")
			path := protocol.BasePath + o.streamPath(protocol.StreamQuery{Poll: poll})
			response := p.send("GET %s HTTP/1.0\r\nAuthorization: Bearer %s\r\nAccept-Encoding: gzip\r\n\r\n", path, o.bearer)()
			require.Equal(t, http.StatusOK, response.StatusCode)
			require.Empty(t, response.TransferEncoding, "HTTP/1.0 has no chunks")
			s := newStream(t, response.Body)
			expect[protocol.HelloAck](s, protocol.FrameHelloAck)
			s.expectPings(id)

			ack := `{"response":{"status":"Ok"}}`
			require.Equal(t, http.StatusNoContent, p.send("POST %s HTTP/1.0\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s",
				protocol.BasePath+protocol.AckPath(id), o.bearer, len(ack), ack)().StatusCode)
			o.goodbye("")
			s.expectEnd()
		}
	})
}

// flushOnly is the writer of a middleware that hides the connection.
type flushOnly struct{ http.ResponseWriter }

func (w flushOnly) Flush() { _ = http.NewResponseController(w.ResponseWriter).Flush() }

func TestAStreamWorksWhereItsConnectionCannotBeTaken(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		handler := p.platform.Handler()
		p.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler.ServeHTTP(flushOnly{w}, r) }))
		o, first := p.connected("prod")
		id := p.ping("prod")
		first.expectPings(id)
		second := o.connect(protocol.StreamQuery{})
		first.expectDisconnect(protocol.DisconnectSuperseded)
		second.expectPings(id)
		second.close()
		eventually(t, "the closed stream is let go", func() bool { return p.scrape()["sessions mode=stream"] == 0 })
	})
}

func TestAnUnreadableBodyIsNamedOnEveryRoute(t *testing.T) {
	onBothDatabases(t, func(_ *testing.T, p *replica) {
		o, _ := p.connected("prod")
		for _, reply := range append(callsWithBodies(o, "{}", withHeader("Content-Encoding", "br")), p.register("{}", withHeader("Content-Encoding", "br"))) {
			reply.refused(http.StatusUnsupportedMediaType, protocol.CodeEncoding, "gzip")
		}
		whole := gzipped(p.t, `{"clusterName":"prod"}`)
		for _, reply := range append(callsWithBodies(o, "plain", asGzip), callsWithBodies(o, whole[:len(whole)-4], asGzip)...) {
			reply.invalid()
		}
		for _, body := range []string{"", "{", "[]", `"text"`, "{}{}", "clusterName=prod", "{\"a\":\"\xff\"}"} {
			for _, reply := range append(callsWithBodies(o, body, offSpec), p.register(body)) {
				if !reply.isFromCheck() {
					reply.invalid()
				}
			}
		}
	})
}

func TestABodyAsCurlAndEditorsSendItIsRead(t *testing.T) {
	onBothDatabases(t, func(_ *testing.T, p *replica) {
		p.approved("prod")
		form := withHeader("Content-Type", "application/x-www-form-urlencoded")
		p.tryEnqueue("prod", "\xef\xbb\xbf{\r\n  \"type\": \"ping\",\r\n  \"fromTheFuture\": 1\r\n}\r\n", form, offSpec).accepted()
	})
}

//nolint:bodyclose // The connections are closed with the test.
func TestStalledUploadsHoldNobodyUpAndAreCutOff(t *testing.T) {
	t.Parallel()
	p := start(t, onPostgres(t))
	o, s := p.connected("prod")
	var stalled []func() *http.Response
	for _, path := range []string{protocol.PathRegister, protocol.PathEvents, protocol.PathAcks} {
		for range 20 {
			stalled = append(stalled, p.send("POST %s HTTP/1.1\r\nHost: platform\r\nAuthorization: Bearer %s\r\nContent-Length: 9000\r\n\r\n{",
				protocol.BasePath+path, o.bearer))
		}
	}
	id := p.ping("prod")
	s.expectPings(id)
	o.ack(id)
	o.report(synced(configMap("a")))
	require.Equal(t, protocol.StatusApproved, o.register())

	for _, response := range stalled {
		requireProblem(t, protocol.ReadProblem(response()), http.StatusRequestTimeout, protocol.CodeRequestTimeout)
	}
}

// clog enqueues more than the sockets between the platform and an unread stream can hold.
func (p *replica) clog(cluster string) (ids []string) {
	body := `{"type":"ping","payload":{"text":"` + strings.Repeat("x", 1<<20) + `"}}`
	for range 3 {
		ids = append(ids, p.tryEnqueue(cluster, body, offSpec).accepted().CorrelationID)
	}
	return ids
}

func TestAStreamThatIsNotReadHoldsNobodyUpAndLosesNothing(t *testing.T) {
	t.Parallel()
	p := start(t, onPostgres(t), withShortKeepalive)
	stalled := p.approved("stalled")
	_ = p.send("GET %s HTTP/1.1\r\nHost: platform\r\nAuthorization: Bearer %s\r\n\r\n", //nolint:bodyclose // It is never read.
		protocol.BasePath+stalled.streamPath(protocol.StreamQuery{}), stalled.bearer)
	eventually(t, "the stream is open", func() bool { return !stalled.cluster().ConnectedAt.IsZero() })
	ids := p.clog("stalled")

	o, s := p.connected("prod")
	id := p.ping("prod")
	s.expectPings(id)
	o.ack(id)
	s.close()

	eventually(t, "the stalled stream is dropped", func() bool { return p.scrape()["sessions mode=stream"] == 0 && !stalled.cluster().Online })
	require.Equal(t, ids, p.commandIDs("stalled", admin.CommandFilter{Unfinished: true}))
	stalled.connect(protocol.StreamQuery{}).expectPings(ids[0])
}

func TestABacklogLongerThanTheWindowDrainsAsAcksLandOnAnyReplica(t *testing.T) {
	onTwoReplicas(t, func(t *testing.T, a, b *replica) {
		o := a.approved("prod")
		ids := must(platform.NewSender[struct{}, struct{}](b.platform, protocol.CommandPing).EnqueueMany(b.ctx, "prod", make([]struct{}, 5000)))(t)
		s := o.connect(protocol.StreamQuery{})
		for batch := range slices.Chunk(ids, 250) {
			s.expectPings(batch...)
			acks := each(batch, func(id string) protocol.Ack {
				return protocol.Ack{CorrelationID: id, Response: protocol.Response{Status: protocol.AckOk}}
			})
			require.Empty(t, okAs[protocol.BatchAckResponse](o.via(b).post(protocol.PathAcks, protocol.BatchAckRequest{Acks: acks})).Unknown)
		}
		require.Zero(t, o.cluster().QueueDepth)
	})
}

package operator_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/sse"
)

var cluster clustertest.Cluster

// suite runs the tests in a cluster that has the examples' namespace.
type suite struct{ *testing.M }

func (s suite) Run() int {
	if err := cluster.Create(context.Background(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "acme-system"}}); err != nil {
		log.Print(err)
		return 1
	}
	return s.M.Run()
}

func TestMain(m *testing.M) { os.Exit(cluster.Run(suite{m})) }

// platform stands in for the real one, which this module may not import. It
// approves any operator, sends it commands and hands back their acks.
type platform struct {
	*httptest.Server
	commands chan []byte
	acks     chan protocol.Response
}

func startPlatform() *platform {
	p := &platform{commands: make(chan []byte, 1), acks: make(chan protocol.Response, 1)}
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+protocol.PathRegister, func(w http.ResponseWriter, _ *http.Request) {
		reply(w, protocol.RegisterResponse{Status: protocol.StatusApproved, ProtocolVersion: protocol.Version, ServerTime: time.Now()})
	})
	mux.HandleFunc("GET "+protocol.PathCommands, p.stream)
	mux.HandleFunc("POST "+protocol.PathCommands+"/{id}/ack", func(w http.ResponseWriter, r *http.Request) {
		var ack protocol.AckRequest
		if err := json.NewDecoder(r.Body).Decode(&ack); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		p.acks <- ack.Response
		w.WriteHeader(http.StatusNoContent)
	})
	mux.HandleFunc("POST /", func(w http.ResponseWriter, _ *http.Request) { reply(w, struct{}{}) }) // Events, and the goodbye.
	p.Server = httptest.NewServer(http.StripPrefix(protocol.BasePath, mux))
	return p
}

// Send delivers one command, and waits for its ack.
func (p *platform) Send(command protocol.CommandType, payload string) protocol.Response {
	p.commands <- frame(string(command), protocol.Command{CorrelationID: rand.Text(), Payload: json.RawMessage(payload)})
	select {
	case ack := <-p.acks:
		return ack
	case <-time.After(clustertest.Timeout):
		return protocol.Response{Message: "no ack came"}
	}
}

func (p *platform) stream(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", sse.ContentType)
	next := frame(protocol.FrameHelloAck, protocol.HelloAck{
		SessionID: rand.Text(), ProtocolVersion: protocol.Version, KeepaliveSeconds: 600, ServerTime: time.Now(),
	})
	for {
		_, _ = w.Write(next) // A broken connection also ends the request's context.
		_ = http.NewResponseController(w).Flush()
		select {
		case next = <-p.commands:
		case <-r.Context().Done():
			return
		}
	}
}

func frame(event string, data any) []byte {
	encoded, err := json.Marshal(data)
	if err != nil {
		panic(err)
	}
	return fmt.Appendf(nil, "event: %s\ndata: %s\n\n", event, encoded)
}

func reply(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // The operator reports a broken answer.
}

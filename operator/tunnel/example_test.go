package tunnel_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

// An agent without Kubernetes, with one command of its own.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	server := platformWithOneCommand("acme.example/restart", `{"service":"printer"}`, stop)
	defer server.Close()

	client, err := tunnel.New(tunnel.Config{
		PlatformURL: server.URL,
		ClusterName: "till-17",
		// A real agent keeps its key, as with tunnel.KeyFile("/var/lib/agent/key.pem").
		Keys:   tunnel.StaticKey(nil),
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Print(err)
		return
	}

	type restart struct {
		Service string `json:"service"`
	}
	err = tunnel.Handle(client, "acme.example/restart", func(_ context.Context, r restart) (string, error) {
		if r.Service == "" {
			return "", tunnel.Fail(protocol.AckInvalidArgument, errors.New("name a service"))
		}
		return "restarted " + r.Service, nil
	}, tunnel.HandlerOptions[restart]{
		// Commands for one service run in order, and those for others side by side.
		Order: func(r restart) tunnel.OrderKeys { return tunnel.OrderKeys{Exclusive: []string{"service/" + r.Service}} },
	})
	if err != nil {
		log.Print(err)
		return
	}

	if err := client.Start(ctx); err != nil {
		log.Print(err)
	}
	// Output: the platform got Ok: "restarted printer"
}

// platformWithOneCommand stands in for a platform. It approves any key, sends
// one command, prints its ack and calls acked.
func platformWithOneCommand(commandType, payload string, acked func()) *httptest.Server {
	return httptest.NewServer(http.StripPrefix(protocol.BasePath, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case protocol.PathCommands:
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = fmt.Fprint(w, "event: hello-ack\ndata: {\"sessionId\":\"1\"}\n\n")
			_, _ = fmt.Fprintf(w, "event: %s\ndata: {\"correlationId\":\"1\",\"sequence\":1,\"payload\":%s}\n\n", commandType, payload)
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		case protocol.AckPath("1"):
			var ack protocol.AckRequest
			_ = json.NewDecoder(r.Body).Decode(&ack)
			fmt.Printf("the platform got %s: %s\n", ack.Response.Status, ack.Response.Payload)
			w.WriteHeader(http.StatusNoContent)
			acked()
		default:
			_ = json.NewEncoder(w).Encode(protocol.RegisterResponse{Status: protocol.StatusApproved})
		}
	})))
}

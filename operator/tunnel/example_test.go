package tunnel_test

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

// An agent without Kubernetes, with one command of its own.
func Example() {
	client, err := tunnel.New(tunnel.Config{
		PlatformURL: "https://platform.example.com",
		ClusterName: "till-17",
		Keys:        tunnel.KeyFile("/var/lib/agent/key.pem"),
	})
	if err != nil {
		log.Fatal(err)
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
		Order: func(r restart) tunnel.OrderKeys { return tunnel.OrderKeys{Exclusive: []string{"service/" + r.Service}} },
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := client.Start(ctx); err != nil {
		log.Print(err)
	}
}

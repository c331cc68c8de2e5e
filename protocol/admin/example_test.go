package admin_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func ExampleClient_WithRetry() {
	// This stands in for a platform behind a proxy that fails the first request.
	var requests atomic.Int32
	platform := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		_, _ = fmt.Fprint(w, `{"correlationId":"c1","state":"Succeeded"}`)
	}))
	defer platform.Close()

	client, err := admin.NewClient(platform.URL, "an admin token", nil)
	if err != nil {
		log.Panic(err)
	}
	client = client.WithRetry(admin.RetryPolicy{
		MaxElapsedTime: 30 * time.Second,
		AttemptTimeout: 10 * time.Second,
		BeforeRetry: func(err error) bool {
			fmt.Println("retrying after", err)
			return true
		},
	})

	// Both attempts carry one idempotency key, so the command is stored once.
	ctx := context.Background()
	command, err := client.Enqueue(ctx, "edge-1", admin.CommandRequest{Type: protocol.CommandPing}, admin.EnqueueOptions{})
	if err != nil {
		log.Panic(err)
	}
	command, err = client.WaitCommand(ctx, command.CorrelationID)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(command.CorrelationID, command.State)
	// Output:
	// retrying after HTTP 502, not from the platform: bad gateway
	// c1 Succeeded
}

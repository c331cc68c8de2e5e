// Command embed runs both ends of the tunnel in one process, with a command and
// an event of its own. A real platform and operator would each take one half.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol"
)

// Both ends share the names and shapes of what they exchange.
const (
	commandBackup protocol.CommandType = "acme.example/backup"
	eventStarted  protocol.EventType   = "acme.example/started"
	joinSecret                         = "known-to-our-installer"
)

type (
	backup       struct{ Database string }
	backupResult struct{ Location string }
	started      struct{ Region string }
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "embed-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	quiet := slog.New(slog.DiscardHandler)

	// The platform's end: its handler goes into a server of ours.
	p, err := platform.New(ctx, platform.Config{
		DataDir: dir, Logger: quiet,
		Approve: func(_ context.Context, r platform.Registration) (bool, error) { return r.JoinToken == joinSecret, nil },
	})
	if err != nil {
		return err
	}
	defer func() { _ = p.Close() }()
	routes := http.NewServeMux()
	routes.Handle(protocol.BasePath+"/", p.TunnelHandler())
	server := httptest.NewServer(routes)
	defer server.Close()

	// The operator's end needs no Kubernetes, and keeps its key in a file.
	client, err := tunnel.New(tunnel.Config{
		PlatformURL: server.URL, ClusterName: "edge", JoinToken: joinSecret,
		Keys: tunnel.KeyFile(filepath.Join(dir, "key.pem")), Logger: quiet,
	})
	if err != nil {
		return err
	}
	arrivals := make(chan string, 8)
	if err := errors.Join(
		tunnel.Handle(client, commandBackup, runBackup, tunnel.HandlerOptions[backup]{}),
		client.ReportCustom(eventStarted, started{Region: "north"}),
		platform.HandleEvent(p, eventStarted, func(_ context.Context, cluster string, event started) error {
			arrivals <- cluster + " has started in the " + event.Region
			return nil
		}),
	); err != nil {
		return err
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	running.Go(func() { stop(p.Start(ctx)) })
	running.Go(func() { stop(client.Start(ctx)) })
	select {
	case arrival := <-arrivals:
		fmt.Println(arrival)
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	backups := platform.NewSender[backup, backupResult](p, commandBackup)
	id, err := backups.Enqueue(ctx, "edge", backup{Database: "orders"})
	if err != nil {
		return err
	}
	result, err := backups.Await(ctx, id)
	fmt.Println("backed up to", result.Location)
	return err
}

// runBackup may run more than once for one command, so it writes to the same place each time.
func runBackup(_ context.Context, b backup) (backupResult, error) {
	if b.Database == "" {
		return backupResult{}, tunnel.Fail(protocol.AckInvalidArgument, errors.New("no database was named"))
	}
	return backupResult{Location: "/backups/" + b.Database}, nil
}

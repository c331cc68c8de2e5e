package embedding

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol"
)

const commandHalve protocol.CommandType = "acme.example/halve"

type number struct{ N int }

func halve(_ context.Context, in number) (number, error) {
	if in.N < 0 {
		panic("a negative number")
	}
	if in.N%2 != 0 {
		return in, tunnel.Fail(protocol.AckInvalidArgument, errors.New("it is odd"))
	}
	return number{N: in.N / 2}, nil
}

// host is a program that embeds the platform.
type host struct {
	*platform.Platform
	url    string
	halves platform.Sender[number, number]
}

func approveAll(context.Context, platform.Registration) (bool, error) { return true, nil }

func startHost(t *testing.T, config platform.Config, mount func(*platform.Platform) http.Handler) *host {
	config.Logger, config.Keepalive = slog.New(slog.DiscardHandler), time.Second
	p, err := platform.New(t.Context(), config)
	require.NoError(t, err)
	server := httptest.NewServer(mount(p))
	t.Cleanup(func() {
		server.Close()
		require.NoError(t, p.Close())
	})
	inBackground(t, p.Start)
	return &host{Platform: p, url: server.URL, halves: platform.NewSender[number, number](p, commandHalve)}
}

// inBackground stops what was started last first, so that operators leave before their platform.
func inBackground(t *testing.T, start func(context.Context) error) {
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- start(ctx) }()
	t.Cleanup(func() {
		stop()
		require.NoError(t, <-ended)
	})
}

func startOperator(t *testing.T, url, name string, want tunnel.State) *tunnel.Client {
	client, err := tunnel.New(tunnel.Config{
		PlatformURL: url, ClusterName: name, JoinToken: "secret-of-" + name, Logger: slog.New(slog.DiscardHandler),
		Keys: tunnel.KeyFile(filepath.Join(t.TempDir(), "key.pem")),
	})
	require.NoError(t, err)
	require.NoError(t, tunnel.Handle(client, commandHalve, halve, tunnel.HandlerOptions[number]{}))
	inBackground(t, client.Start)
	harness.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, want, client.Status().State) })
	return client
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	t.Cleanup(cancel)
	return ctx
}

func (h *host) requireHalved(t *testing.T, id string, want int) {
	t.Helper()
	result, err := h.halves.Await(bounded(t), id)
	require.NoError(t, err)
	require.Equal(t, want, result.N)
}

func (h *host) roundTrip(t *testing.T, cluster string) {
	t.Helper()
	id, err := h.halves.Enqueue(bounded(t), cluster, number{N: 8})
	require.NoError(t, err)
	h.requireHalved(t, id, 4)
}

func openDatabase(t *testing.T, driver string) *sql.DB {
	source := filepath.Join(t.TempDir(), "own.db") + "?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)"
	if driver == "pgx" {
		source = harness.Database(t)
	}
	db, err := sql.Open(driver, source)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

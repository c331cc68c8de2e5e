package serve

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/web"
	"github.com/appbahn/tunnel/protocol"
)

// idleTimeout must outlast any load balancer's, of which Google's 600 s is the longest.
const idleTimeout = 620 * time.Second

const maxReservedIdle = 100

// newServer sets no ReadTimeout or WriteTimeout, which would end streams:
// the handlers set their own deadlines.
func newServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: idleTimeout, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return web.WithSettingNames(context.Background(), variableNames) },
		ErrorLog:    slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
}

func start(ctx context.Context, server *http.Server, address string, tlsConfig *tls.Config, failed chan<- error) (url string, err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	url = "http://" + listener.Addr().String()
	if tlsConfig != nil {
		listener, url = tls.NewListener(listener, tlsConfig), "https://"+listener.Addr().String()
	}
	go func() { failed <- server.Serve(listener) }()
	return url, nil
}

// frontDoor decides which connections stay open after their reply.
type frontDoor struct {
	next http.Handler
	// leaving fails readiness while all else still works, so that load
	// balancers move away before the streams end.
	leaving atomic.Bool

	// An idle connection costs more memory than a stream, and every operator
	// would keep one for its heartbeat.
	maxIdle int
	mu      sync.Mutex
	idle    map[net.Conn]struct{}
}

func (d *frontDoor) track(conn net.Conn, state http.ConnState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if state == http.StateIdle {
		d.idle[conn] = struct{}{}
	} else {
		delete(d.idle, conn)
	}
}

// crowded keeps the last places from heartbeats, which in a large fleet would
// take them all and leave busy clusters a handshake for each ack.
func (d *frontDoor) crowded(path string) bool {
	limit := d.maxIdle
	if path == protocol.BasePath+protocol.PathEvents {
		limit -= min(limit/10, maxReservedIdle)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.idle) >= limit
}

func (d *frontDoor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	leaving := d.leaving.Load()
	if leaving || d.crowded(r.URL.Path) {
		w.Header().Set("Connection", "close")
	}
	if leaving && r.URL.Path == "/readyz" {
		web.WriteError(w, r, refusal.ErrShuttingDown)
		return
	}
	d.next.ServeHTTP(w, r)
}

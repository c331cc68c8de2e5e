package serve

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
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

// maxReservedIdle is the most idle connections that heartbeats leave to other calls.
const maxReservedIdle = 100

// newServer returns a server whose error replies name the program's variables. It has no
// ReadTimeout or WriteTimeout, which would end streams: the handlers set their own
// deadlines.
func newServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: idleTimeout, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return web.WithSettingNames(context.Background(), variableNames) },
		ErrorLog:    slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
}

// start serves on address in the background, and sends to failed when that ends.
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

// connPolicy decides which connections stay open after their reply.
type connPolicy struct {
	next http.Handler
	// draining fails readiness while all else still works, so that load
	// balancers move away before the streams end.
	draining atomic.Bool

	// An idle connection costs more memory than a stream, and every operator
	// would keep one for its heartbeat.
	maxIdle int
	mu      sync.Mutex
	idle    map[net.Conn]struct{}
}

// track is the server's ConnState hook.
func (d *connPolicy) track(conn net.Conn, state http.ConnState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if state == http.StateIdle {
		d.idle[conn] = struct{}{}
	} else {
		delete(d.idle, conn)
	}
}

// tooManyIdle reports whether a call's connection should be closed after its reply. It
// keeps the last places from heartbeats, which in a large fleet would take them all and
// leave busy clusters a handshake for each ack.
func (d *connPolicy) tooManyIdle(path string) bool {
	limit := d.maxIdle
	if path == protocol.BasePath+protocol.PathEvents {
		limit -= min(limit/10, maxReservedIdle)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.idle) >= limit
}

func (d *connPolicy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	draining := d.draining.Load()
	if draining || d.tooManyIdle(r.URL.Path) {
		w.Header().Set("Connection", "close")
	}
	if draining && r.URL.Path == "/readyz" {
		web.WriteError(w, r, refusal.ErrShuttingDown)
		return
	}
	d.next.ServeHTTP(w, r)
}

// reloadInterval keeps a storm of handshakes from becoming one of file reads.
const reloadInterval = 200 * time.Millisecond

// certificateFiles serves the latest pair that was whole.
type certificateFiles struct {
	certFile, keyFile string
	log               *slog.Logger

	mu              sync.Mutex
	checked         time.Time
	certPEM, keyPEM []byte
	certificate     *tls.Certificate
}

func (s *Settings) tlsConfig(log *slog.Logger) (*tls.Config, error) {
	if s.tlsCertFile == "" || s.tlsKeyFile == "" {
		return nil, errors.New("TLS needs both PLATFORM_TLS_CERT_FILE and PLATFORM_TLS_KEY_FILE")
	}
	files := &certificateFiles{certFile: s.tlsCertFile, keyFile: s.tlsKeyFile, log: log}
	if err := files.reload(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}, GetCertificate: files.get}, nil
}

func (f *certificateFiles) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.checked) >= reloadInterval {
		f.checked = time.Now()
		if err := f.reload(); err != nil {
			f.log.Warn("Keeping the earlier TLS certificate", "error", err)
		}
	}
	return f.certificate, nil
}

// reload loads the pair if the files have changed. It reports each bad state of them
// once.
func (f *certificateFiles) reload() error {
	certPEM, certErr := readText(f.certFile)
	keyPEM, keyErr := readText(f.keyFile)
	if f.certificate != nil && bytes.Equal(certPEM, f.certPEM) && bytes.Equal(keyPEM, f.keyPEM) {
		return nil
	}
	f.certPEM, f.keyPEM = certPEM, keyPEM
	if err := errors.Join(certErr, keyErr); err != nil {
		return fmt.Errorf("read the TLS files: %w", err)
	}
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return fmt.Errorf("load %s and %s: %w", f.certFile, f.keyFile, err)
	}
	f.certificate = &certificate
	f.log.Info("Loaded the TLS certificate", "expires", certificate.Leaf.NotAfter)
	return nil
}

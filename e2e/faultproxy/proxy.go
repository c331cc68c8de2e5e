// Package faultproxy is a reverse proxy on loopback that misbehaves on demand,
// as real proxies and networks do.
package faultproxy

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy is safe for concurrent use.
type Proxy struct {
	listener  *listener
	server    *http.Server
	transport *http.Transport
	lifetime  context.Context
	end       context.CancelFunc
	faults    atomic.Pointer[Faults]
	backends  atomic.Pointer[[]string]
	turn      atomic.Uint32

	mu       sync.Mutex
	requests []Request
}

// Start serves until [Proxy.Close]. Requests go to the backends, which are
// base URLs, in turn. One that refuses the connection is skipped, and with
// none left the answer is 502.
func Start(backends ...string) (*Proxy, error) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the fault proxy: %w", err)
	}
	p := &Proxy{
		listener:  &listener{Listener: inner, open: map[*conn]bool{}},
		transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 64},
	}
	p.lifetime, p.end = context.WithCancel(context.Background())
	p.Set(Faults{})
	p.SetBackends(backends...)
	p.server = &http.Server{
		Handler: http.HandlerFunc(p.serve), ReadHeaderTimeout: time.Hour,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	go func() { _ = p.server.Serve(p.listener) }()
	return p, nil
}

// URL is the base URL to give to clients.
func (p *Proxy) URL() string { return "http://" + p.listener.Addr().String() }

// Close ends every connection.
func (p *Proxy) Close() {
	p.end()
	_ = p.server.Close()
	p.transport.CloseIdleConnections()
}

// Set replaces the faults for requests yet to come.
func (p *Proxy) Set(faults Faults) { p.faults.Store(&faults) }

// SetBackends redirects requests yet to come.
func (p *Proxy) SetBackends(backends ...string) { p.backends.Store(&backends) }

// Freeze makes the open connections swallow everything from now on, their
// closing included, as when a NAT forgets them. New ones work. It returns how
// many it froze.
func (p *Proxy) Freeze() int { return p.listener.each(func(c *conn) { c.frozen.Store(true) }) }

// CutAll closes the open connections, and returns how many there were.
func (p *Proxy) CutAll() int { return p.listener.each(func(c *conn) { _ = c.cut() }) }

// Requests returns every request so far, in the order of arrival.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// record returns a function that adds the status.
func (p *Proxy) record(request Request) func(status int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	index := len(p.requests)
	p.requests = append(p.requests, request)
	return func(status int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.requests[index].Status = status
	}
}

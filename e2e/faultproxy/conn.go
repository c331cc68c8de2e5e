package faultproxy

import (
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
)

// listener keeps track of its open connections.
type listener struct {
	net.Listener
	mu   sync.Mutex
	open map[*conn]bool
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: inner, listener: l, gone: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open[c] = true
	return c, nil
}

func (l *listener) Close() error {
	err := l.Listener.Close()
	l.each(func(c *conn) { _ = c.cut() })
	return err
}

func (l *listener) each(do func(*conn)) int {
	l.mu.Lock()
	open := slices.Collect(maps.Keys(l.open))
	l.mu.Unlock()
	for _, c := range open {
		do(c)
	}
	return len(open)
}

// conn is a client's connection, which can be frozen.
type conn struct {
	net.Conn
	listener *listener
	frozen   atomic.Bool
	gone     chan struct{}
	once     sync.Once
}

func (c *conn) Read(into []byte) (int, error) {
	for {
		n, err := c.Conn.Read(into)
		// The server interrupts its own reads with a deadline.
		if !c.frozen.Load() || errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		if err != nil {
			<-c.gone
			return 0, err
		}
	}
}

func (c *conn) Write(data []byte) (int, error) {
	if c.frozen.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func (c *conn) Close() error {
	if c.frozen.Load() {
		return nil
	}
	return c.cut()
}

func (c *conn) cut() error {
	c.once.Do(func() { close(c.gone) })
	c.listener.mu.Lock()
	delete(c.listener.open, c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}

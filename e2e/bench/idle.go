package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/appbahn/tunnel/e2e/harness/process"
	"github.com/appbahn/tunnel/protocol"
)

func (l *lab) idleSection() section {
	return section{name: "idle", about: fmt.Sprintf("resident memory with %d idle TLS streams", l.clusters), trials: []trial{
		{"tunnel", l.idleTunnel}, {"echo", l.idleEcho},
	}}
}

func (l *lab) idleTunnel(ctx context.Context, undo *cleanup) ([]figure, error) {
	p, err := l.startProgram(ctx, undo)
	if err != nil {
		return nil, err
	}
	client := l.bareClient(undo, p.url)
	err = forEach(l.clusters, func(i int) error {
		bearer, err := l.mint(clusterName(i))
		if err == nil {
			err = client.register(ctx, clusterName(i), p.joinToken)
		}
		if err != nil {
			return err
		}
		return client.open(ctx, clusterName(i), bearer)
	})
	if err != nil {
		return nil, err
	}
	figures, err := l.memoryAtRest(ctx, p.Process)
	if err != nil {
		return nil, err
	}
	fleet, err := p.admin.Fleet(ctx)
	if err == nil && fleet.Streaming != int64(l.clusters) {
		err = fmt.Errorf("only %d streams were live", fleet.Streaming)
	}
	return figures, err
}

// memoryAtRest waits past the first keepalive, and forces no garbage collection.
func (l *lab) memoryAtRest(ctx context.Context, p *process.Process) ([]figure, error) {
	if err := rest(ctx, l.settle/2); err != nil {
		return nil, err
	}
	memory, err := residentMiB(p.PID())
	return []figure{{unitMemory, memory}}, err
}

func (l *lab) idleEcho(ctx context.Context, undo *cleanup) ([]figure, error) {
	address, err := process.ReserveAddress()
	if err != nil {
		return nil, err
	}
	server, err := l.startChild(undo, task{Echo: &echoServer{Address: address.String(), CertFile: l.tls.cert, KeyFile: l.tls.key}})
	if err != nil {
		return nil, err
	}
	if err := server.Await(ctx, process.Listens(address.String())); err != nil {
		return nil, err
	}
	bearer, err := l.mint(clusterName(0))
	if err != nil {
		return nil, err
	}
	client := l.bareClient(undo, "https://"+address.String())
	if err := forEach(l.clusters, func(i int) error { return client.open(ctx, clusterName(i), bearer) }); err != nil {
		return nil, err
	}
	return l.memoryAtRest(ctx, server)
}

// echoServer is the SSE handler that one would write first: no token, no
// database, and a loop in the handler.
type echoServer struct{ Address, CertFile, KeyFile string }

func (s *echoServer) run() error {
	e := echo.New()
	e.GET(protocol.BasePath+protocol.PathCommands, func(c echo.Context) error {
		c.Response().Header().Set(echo.HeaderContentType, "text/event-stream")
		c.Response().WriteHeader(http.StatusOK)
		ticker := time.NewTicker(protocol.DefaultKeepalive)
		defer ticker.Stop()
		for {
			if _, err := fmt.Fprint(c.Response(), "event: keepalive\ndata: {}\n\n"); err != nil {
				return err
			}
			c.Response().Flush()
			select {
			case <-ticker.C:
			case <-c.Request().Context().Done():
				return nil
			}
		}
	})
	return e.StartTLS(s.Address, s.CertFile, s.KeyFile)
}

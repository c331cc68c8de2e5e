package faultproxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// exchange is one request on its way through.
type exchange struct {
	*Proxy
	faults   *Faults
	action   Action
	request  *http.Request
	body     []byte
	answered func(status int)
}

func (p *Proxy) serve(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		abort()
	}
	e := &exchange{Proxy: p, faults: p.faults.Load(), request: request, body: body}
	if e.faults.Decide != nil {
		request.Body = io.NopCloser(bytes.NewReader(body))
		e.action = e.faults.Decide(request)
	}
	e.answered = p.record(Request{
		Time: time.Now(), Method: request.Method, Path: request.URL.Path, Query: request.URL.Query(),
		Size: len(body), Action: e.action,
	})
	e.pause(e.action.Delay)
	switch {
	case e.action.DropRequest:
		abort()
	case e.action.Status != 0:
		e.refuse(w, e.action.Status)
	case !strings.HasPrefix(request.URL.Path, e.faults.StripPrefix):
		e.refuse(w, http.StatusNotFound)
	case e.faults.BodyLimit > 0 && len(body) > e.faults.BodyLimit:
		e.refuse(w, http.StatusRequestEntityTooLarge)
	default:
		e.forward(w)
	}
}

func (e *exchange) forward(w http.ResponseWriter) {
	ctx, cancel := context.WithCancel(e.lifetime)
	defer cancel()
	if e.faults.CutAfter > 0 {
		defer time.AfterFunc(e.faults.CutAfter, cancel).Stop()
	}
	if e.action.Repeat {
		if first, err := e.roundTrip(ctx); err == nil {
			_ = first.Body.Close()
		}
	}
	reply, err := e.roundTrip(ctx)
	if err != nil {
		e.refuse(w, http.StatusBadGateway)
		return
	}
	defer func() { _ = reply.Body.Close() }()
	defer context.AfterFunc(e.request.Context(), cancel)()
	e.pause(e.action.DelayReply)
	if e.action.DropReply {
		abort()
	}
	if e.relay(w, reply, cancel) != nil {
		abort()
	}
}

func (e *exchange) roundTrip(ctx context.Context) (*http.Response, error) {
	backends, first := *e.backends.Load(), int(e.turn.Add(1))
	for i := range backends {
		target := backends[(first+i)%len(backends)] + strings.TrimPrefix(e.request.URL.RequestURI(), e.faults.StripPrefix)
		request, err := http.NewRequestWithContext(ctx, e.request.Method, target, bytes.NewReader(e.body))
		if err != nil {
			return nil, err
		}
		request.Header = e.request.Header.Clone()
		request.Header.Del("Connection")
		reply, err := e.transport.RoundTrip(request)
		if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != "dial" {
			return reply, err
		}
	}
	return nil, errors.New("no backend is up")
}

func (e *exchange) refuse(w http.ResponseWriter, status int) {
	e.answered(status)
	w.Header().Set("Content-Type", "text/html")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<h1>%d %s</h1>\n", status, http.StatusText(status))
}

func (e *exchange) pause(delay time.Duration) {
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-e.lifetime.Done():
		}
	}
}

// abort closes the client's connection without finishing the response.
func abort() { panic(http.ErrAbortHandler) }

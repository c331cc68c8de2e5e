package faultproxy

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"
)

var errCut = errors.New("the response was cut")

// relay copies the reply to the client. hangUp ends the backend's request.
func (e *exchange) relay(w http.ResponseWriter, reply *http.Response, hangUp func()) error {
	var body io.Reader = reply.Body
	if e.faults.IdleLimit > 0 {
		idle := time.AfterFunc(e.faults.IdleLimit, hangUp)
		defer idle.Stop()
		body = io.TeeReader(body, writerFunc(func(data []byte) (int, error) {
			idle.Reset(e.faults.IdleLimit)
			return len(data), nil
		}))
	}
	if e.faults.Buffer {
		whole, err := io.ReadAll(body)
		if err != nil {
			return err
		}
		body = bytes.NewReader(whole)
	}

	maps.Copy(w.Header(), reply.Header)
	w.Header().Del("Connection")
	compress := e.faults.Compress && reply.StatusCode != http.StatusNoContent &&
		strings.Contains(e.request.Header.Get("Accept-Encoding"), "gzip")
	if compress {
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Del("Content-Length")
	}
	e.answered(reply.StatusCode)
	w.WriteHeader(reply.StatusCode)
	if !compress {
		_, err := io.Copy(e.toClient(w), body)
		return err
	}
	compressor := gzip.NewWriter(e.toClient(w))
	if _, err := io.Copy(compressor, body); err != nil {
		return err
	}
	return compressor.Close()
}

// toClient flushes each write, up to the byte at which the reply is cut.
func (e *exchange) toClient(w http.ResponseWriter) io.Writer {
	var sent int64
	return writerFunc(func(data []byte) (int, error) {
		var cut error
		if limit := e.action.CutAfterBytes; limit > 0 && sent+int64(len(data)) > limit {
			data, cut = data[:limit-sent], errCut
		}
		n, err := w.Write(data)
		sent += int64(n)
		return n, errors.Join(err, http.NewResponseController(w).Flush(), cut)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

package faultproxy_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
)

// start returns a proxy to a backend that echoes, and never ends /endless.
func start(t *testing.T) (*faultproxy.Proxy, *atomic.Int32) {
	t.Helper()
	var heard atomic.Int32
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		heard.Add(1)
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
		if r.URL.Path == "/endless" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}))
	t.Cleanup(backend.Close)
	proxy, err := faultproxy.Start(backend.URL)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy, &heard
}

func post(client *http.Client, url string) (status int, body string, err error) {
	reply, err := client.Post(url, "text/plain", strings.NewReader("0123456789"))
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = reply.Body.Close() }()
	text, err := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text), err
}

func always(action faultproxy.Action) faultproxy.Faults {
	return faultproxy.Faults{Decide: func(*http.Request) faultproxy.Action { return action }}
}

func TestEachFaultHasItsEffect(t *testing.T) {
	t.Parallel()
	const whole = "0123456789"
	for name, c := range map[string]struct {
		faults        faultproxy.Faults
		path          string
		status, heard int
		body          string
		broken        bool
	}{
		"none":         {status: 200, heard: 1, body: whole},
		"compress":     {faults: faultproxy.Faults{Compress: true}, status: 200, heard: 1, body: whole},
		"prefix":       {faults: faultproxy.Faults{StripPrefix: "/a"}, path: "/a/b", status: 200, heard: 1, body: whole},
		"wrong prefix": {faults: faultproxy.Faults{StripPrefix: "/a"}, status: 404, body: "<h1>404 Not Found</h1>\n"},
		"body limit":   {faults: faultproxy.Faults{BodyLimit: 9}, status: 413, body: "<h1>413 Request Entity Too Large</h1>\n"},
		"idle limit":   {faults: faultproxy.Faults{IdleLimit: 2 * time.Second}, path: "/endless", status: 200, heard: 1, body: whole, broken: true},
		"buffer":       {faults: faultproxy.Faults{Buffer: true, IdleLimit: time.Second}, path: "/endless", heard: 1, broken: true},
		"status":       {faults: always(faultproxy.Action{Status: 503}), status: 503, body: "<h1>503 Service Unavailable</h1>\n"},
		"drop request": {faults: always(faultproxy.Action{DropRequest: true}), broken: true},
		"drop reply":   {faults: always(faultproxy.Action{DropReply: true}), heard: 1, broken: true},
		"repeat":       {faults: always(faultproxy.Action{Repeat: true}), status: 200, heard: 2, body: whole},
		"cut":          {faults: always(faultproxy.Action{CutAfterBytes: 4}), status: 200, heard: 1, body: "0123", broken: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy, heard := start(t)
			proxy.Set(c.faults)
			status, body, err := post(http.DefaultClient, proxy.URL()+c.path)
			require.Equal(t, c.broken, err != nil, "error: %v", err)
			require.Equal(t, c.status, status)
			require.Equal(t, c.body, body)
			require.EqualValues(t, c.heard, heard.Load())
		})
	}
}

func TestFreezeSparesNewConnections(t *testing.T) {
	t.Parallel()
	proxy, heard := start(t)
	client := &http.Client{Transport: &http.Transport{}}
	_, _, err := post(client, proxy.URL())
	require.NoError(t, err)

	require.Equal(t, 1, proxy.Freeze())
	_, _, err = post(&http.Client{Transport: client.Transport, Timeout: time.Second}, proxy.URL())
	require.ErrorContains(t, err, "Timeout")
	require.EqualValues(t, 1, heard.Load())

	_, _, err = post(&http.Client{Transport: &http.Transport{}}, proxy.URL())
	require.NoError(t, err)
}

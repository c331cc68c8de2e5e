package link_test

import (
	"compress/gzip"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
)

func TestWhichURLsAreAccepted(t *testing.T) {
	for url, refusal := range map[string]string{
		"https://platform.example/prefix/":         "",
		"http://127.0.0.1:8080":                    "",
		"http://[::1]":                             "",
		"http://localhost":                         "",
		"http://platform.system.svc:8080":          "",
		"http://platform.system.svc.cluster.local": "",
		"http://platform.svc.example":              "Config.AllowHTTP",
		"http://127.0.0.1.example":                 "Config.AllowHTTP",
		"":                                         "not set",
		"platform.example:443":                     "must look like",
		"https://user:hunter2@platform.example":    "cannot have a user",
		"https://user:hunter2@platform.example:x":  "must look like",
	} {
		_, err := link.New(link.Config{BaseURL: url})
		if refusal == "" {
			require.NoError(t, err, url)
			continue
		}
		require.ErrorContains(t, err, refusal, url)
		require.NotContains(t, err.Error(), "hunter2")
	}
	_, err := link.New(link.Config{BaseURL: " http://platform.example\n", AllowHTTP: true})
	require.NoError(t, err)
}

// echo answers with the protocol and path of the request, compressed unasked.
func echo(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Encoding", "gzip")
	compressor := gzip.NewWriter(w)
	_, _ = fmt.Fprintf(compressor, "%q", r.Proto+" "+r.URL.Path)
	_ = compressor.Close()
}

func call(t *testing.T, l *link.Link) (answer string, err error) {
	err = l.Post(t.Context(), link.Call{Path: protocol.PathCheck, Timeout: time.Minute, Reply: &answer})
	return answer, err
}

func TestCAFileIsReadAsPeopleSaveIt(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(echo))
	server.EnableHTTP2 = true
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	defer server.Close()
	clean := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)

	for name, text := range map[string]string{
		"clean": clean, "BOM": "\ufeff" + clean, "UTF-16": utf16,
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"),
		"indented": "  " + strings.ReplaceAll(clean, "\n", "\n  "), "joined": strings.Repeat(strings.TrimSpace(clean), 2),
	} {
		file := filepath.Join(t.TempDir(), "ca.pem")
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		l, err := link.New(link.Config{BaseURL: server.URL + "/prefix/", CAFile: file})
		require.NoError(t, err, name)

		// A file that is caught half written must not cost the trust it gave.
		require.NoError(t, os.WriteFile(file, nil, 0o600))
		require.ErrorContains(t, l.ReloadCA(), "holds no PEM certificate")
		answer, err := call(t, l)
		require.NoError(t, err, name)
		require.Equal(t, "HTTP/1.1 /prefix/api/tunnel/v1/check", answer)
	}

	untrusting, err := link.New(link.Config{BaseURL: server.URL})
	require.NoError(t, err)
	_, err = call(t, untrusting)
	require.ErrorContains(t, err, `issued by "O=Acme Co"`)
}

func TestResetEndsCallsInFlight(t *testing.T) {
	arrived := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		close(arrived)
		<-r.Context().Done()
	}))
	defer server.Close()
	l, err := link.New(link.Config{BaseURL: server.URL})
	require.NoError(t, err)
	go func() { <-arrived; l.Reset() }()
	_, err = call(t, l)
	require.ErrorContains(t, err, "replaced")
}

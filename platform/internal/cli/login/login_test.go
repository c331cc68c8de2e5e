package login

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/cli/exit"
	"github.com/appbahn/tunnel/platform/internal/cli/output"
)

const localURL, savedURL = "http://local.example", "https://saved.example"

// machine returns the settings of a user with no flags, whose local platform has made a token.
func machine(t *testing.T) Settings {
	t.Helper()
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "admin-token"), []byte("local\n"), 0o600))
	return Settings{ConfigPath: filepath.Join(folder, "new", "config.yaml"), LocalURL: localURL, LocalDataDir: folder}
}

func TestATokenGoesOnlyToItsOwnPlatform(t *testing.T) {
	t.Parallel()
	base := machine(t)
	complete := func(address string) (Settings, error) {
		s := base
		s.URL = address
		err := s.Complete()
		return s, err
	}
	s, err := complete("")
	require.NoError(t, err)
	require.Equal(t, []string{localURL, "local"}, []string{s.URL, s.Token})

	s.URL, s.Token, s.Cluster = savedURL, "saved", "edge"
	require.NoError(t, s.Save())
	s, err = complete("")
	require.NoError(t, err)
	require.Equal(t, []string{savedURL, "saved", "edge", base.ConfigPath}, []string{s.URL, s.Token, s.Cluster, s.TokenOrigin})

	s, err = complete(localURL)
	require.NoError(t, err)
	require.Equal(t, []string{"local", ""}, []string{s.Token, s.Cluster})

	s, err = complete("https://other.example")
	require.ErrorIs(t, err, ErrNoToken)
	require.Equal(t, exit.Denied, exit.CodeOf(err))
	require.Empty(t, s.Token)
}

func TestUnclearSettingsAreRefused(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*Settings){
		"which does not exist":  func(s *Settings) { s.ConfigRequired = true },
		"keep one":              func(s *Settings) { s.Token, s.TokenFile = "a", "b" },
		"user name or password": func(s *Settings) { s.URL = "https://me:hunter2@tunnel.example" },
	} {
		s := machine(t)
		change(&s)
		err := s.Complete()
		require.ErrorContains(t, err, want)
		require.Equal(t, exit.Usage, exit.CodeOf(err))
	}
}

func TestTheConfigFileIsPrivateAndItsCAIsBesideIt(t *testing.T) {
	t.Parallel()
	s := machine(t)
	require.NoError(t, s.Save())
	info, err := os.Stat(s.ConfigPath)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode().Perm())

	require.NoError(t, os.WriteFile(s.ConfigPath, []byte("url: "+savedURL+"/\ncaFile: ca.pem\n"), 0o600))
	saved, err := s.Saved()
	require.NoError(t, err)
	require.Equal(t, Config{URL: savedURL, CAFile: filepath.Join(filepath.Dir(s.ConfigPath), "ca.pem")}, saved)
}

func TestAnAddressThatWasNeverReachedGetsThreeSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var notes strings.Builder
		l := newLink(output.New(io.Discard, &notes))
		refused := &url.Error{Op: "Get", URL: savedURL, Err: errors.New("refused")}
		require.True(t, l.beforeRetry(refused))
		time.Sleep(firstContactTimeout - time.Millisecond)
		require.True(t, l.beforeRetry(refused))
		time.Sleep(time.Millisecond)
		require.False(t, l.beforeRetry(refused))
		require.Empty(t, notes.String())

		l.reached.Store(true)
		require.True(t, l.beforeRetry(refused))
		require.True(t, l.beforeRetry(refused))
		require.Equal(t, "No answer from the platform (refused); trying again.\n", notes.String())
	})
}

func TestTheThreeSecondsIncludeASlowDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(output.New(io.Discard, io.Discard))
		_, err := l.dial(t.Context(), "no-such-network", "")
		time.Sleep(firstContactTimeout)
		require.False(t, l.beforeRetry(err))
	})
}

func TestAWaitIsRetriedEvenWhereOtherCallsAreNot(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) <= 2 {
			w.WriteHeader(http.StatusBadGateway)
		}
		_, _ = io.WriteString(w, "{}")
	}))
	t.Cleanup(server.Close)
	var notes strings.Builder
	s := Settings{URL: server.URL, Token: "token"}
	client, forWaits, err := s.Connect(Retries{}, output.New(io.Discard, &notes))
	require.NoError(t, err)

	_, err = client.Info(t.Context())
	require.ErrorContains(t, err, "HTTP 502")
	require.Empty(t, notes.String())
	_, err = forWaits.Info(t.Context())
	require.NoError(t, err)
	require.Equal(t, "No answer from the platform (HTTP 502 Bad Gateway); trying again.\n", notes.String())
}

package serve

import (
	"io"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/platform/internal/testdb"
	"github.com/appbahn/tunnel/protocol"
)

func TestAnErrorAtStartNamesTheVariable(t *testing.T) {
	notAFolder := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(notAFolder, nil, 0o600))
	for variable, args := range map[string][]string{
		"PLATFORM_KEEPALIVE_INTERVAL":   {"--keepalive-interval=1ms"},
		"PLATFORM_DATABASE_URL":         {"--database-url=mysql://db"},
		"PLATFORM_DATABASE_CONNECTIONS": {"--database-url=" + testdb.Schema(t), "--database-connections=2"},
		"PLATFORM_DATA_DIR":             {"--data-dir=" + notAFolder, "--database-wait=0"},
	} {
		settings, flags, err := parse(t, nil, append([]string{"--admin-token=word", "--data-dir=" + t.TempDir()}, args...)...)
		require.NoError(t, err)
		err = settings.Run(t.Context(), flags, io.Discard)
		require.ErrorContains(t, err, "("+variable+")")
		require.NotContains(t, err.Error(), "Config.")
	}
}

func TestAReplyNamesTheVariable(t *testing.T) {
	p, err := platform.New(t.Context(), platform.Config{DataDir: t.TempDir(), Limits: platform.Limits{RegisterBytes: 2}})
	require.NoError(t, err)
	defer func() { require.NoError(t, p.Close()) }()
	server := httptest.NewUnstartedServer(nil)
	server.Config = newServer(p.Handler(), slog.New(slog.DiscardHandler))
	server.Start()
	defer server.Close()

	reply, err := server.Client().Post(server.URL+protocol.BasePath+protocol.PathRegister, "application/json", strings.NewReader("{ }"))
	require.NoError(t, err)
	defer func() { _ = reply.Body.Close() }()
	require.Equal(t, "the body is over the limit of 2 bytes (PLATFORM_MAX_REGISTER_BYTES)", protocol.ReadProblem(reply).Detail)
}

// A new limit must not reach the program's users under the library's name.
func TestEveryLimitThatARefusalNamesHasItsVariable(t *testing.T) {
	_, flags, err := parse(t, nil)
	require.NoError(t, err)
	services, err := filepath.Glob("../*/*.go")
	require.NoError(t, err)
	var fields []string
	for _, path := range append(services, "../../platform.go") {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		fields = append(fields, regexp.MustCompile(`Config\.Limits\.\w+`).FindAllString(string(source), -1)...)
	}
	require.NotEmpty(t, fields)
	for _, field := range fields {
		variable := strings.Trim(variableNames.Replace("("+field+")"), "()")
		require.Contains(t, flags.FlagUsages(), "[$"+variable+"]", field)
	}
}

package exit_test

import (
	"context"
	"errors"
	"io"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/cli/exit"
	"github.com/appbahn/tunnel/protocol"
)

var platform = exit.Platform{URL: "https://tunnel.example", TokenOrigin: "--token"}

func TestAnErrorGivesItsCodeItsCausesAndAHint(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		err   error
		code  exit.Code
		lines []string
	}{
		{errors.New("no"), exit.Failed, []string{"error: no"}},
		{exit.ErrDifferent, exit.Different, nil},
		{exit.NothingSent(errors.Join(errors.New("a"), errors.New("b"))), exit.Usage, []string{"error: a", "error: b", "Nothing was sent."}},
		{&url.Error{Op: "Get", URL: "/info", Err: io.EOF}, exit.Unreachable, []string{"error: cannot reach the platform at https://tunnel.example: EOF"}},
		{protocol.NewProblem(404, protocol.CodeNotFound, "gone"), exit.NotFound, []string{"error: gone (404 not-found)"}},
		{
			protocol.NewProblem(401, protocol.CodeUnauthenticated, "who"), exit.Denied,
			[]string{"error: who (401 unauthenticated)", "The token came from --token."},
		},
	} {
		code, lines := exit.Report(t.Context(), c.err, platform)
		require.Equal(t, c.code, code, c.err)
		require.Equal(t, c.code, exit.CodeOf(c.err), c.err)
		require.Equal(t, c.lines, lines)
	}
	require.Equal(t, exit.OK, exit.CodeOf(nil))
}

func TestAnInterruptionKeepsOnlyWhatSaysWhatStaysQueued(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	code, lines := exit.Report(ctx, exit.WithHint(ctx.Err(), "A hint."), platform)
	require.Equal(t, exit.Interrupted, code)
	require.Equal(t, []string{"error: interrupted"}, lines)

	code, lines = exit.Report(ctx, exit.WithHint(exit.Errorf(exit.Unfinished, "it stays queued"), "Follow it."), platform)
	require.Equal(t, exit.Interrupted, code)
	require.Equal(t, []string{"error: it stays queued", "Follow it."}, lines)
}

func TestAFailureIsWorseThanATimeout(t *testing.T) {
	t.Parallel()
	timedOut := exit.Errorf(exit.Unfinished, "timed out")
	require.NoError(t, exit.Worst([]error{nil, nil}))
	require.Equal(t, exit.Unfinished, exit.CodeOf(exit.Worst([]error{nil, timedOut})))
	require.Equal(t, exit.Failed, exit.CodeOf(exit.Worst([]error{timedOut, errors.New("refused")})))
}

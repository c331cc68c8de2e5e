package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol/admin"
)

func TestATableStaysAlignedWhateverItsCellsHold(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	printTable(newPrinter(&out, &out), "", []string{"日本語", "e\u0301", "a\tb\nc", "\x1b[0m\xff", ""}, []column[string]{
		{"TEXT", func(text string) string { return text }},
		{"END", func(string) string { return "|" }},
	})
	require.Equal(t, []string{
		`TEXT       END`,
		`日本語     |`,
		"e\u0301          |",
		`a\tb\nc    |`,
		`\x1b[0m�   |`,
		`-          |`,
		``,
	}, strings.Split(out.String(), "\n"))
}

func TestLinesArePrintedAboveTheProgressBar(t *testing.T) {
	t.Parallel()
	var terminal strings.Builder
	p := newPrinter(&terminal, &terminal)
	p.setStatus("bar")
	p.linef("line")
	p.setStatus("")
	require.Equal(t, eraseLine+"bar"+eraseLine+"line\n"+eraseLine+"bar"+eraseLine, terminal.String())
}

func TestTheProgressBarIsFullOnlyWhenAllHaveAnswered(t *testing.T) {
	t.Parallel()
	for want, progress := range map[string]admin.Progress{
		"[======================= ] 999 of 1000 succeeded, 1 waiting":       {Total: 1000, Succeeded: 999, Waiting: 1},
		"[============xxxxxx      ] 2 of 4 succeeded, 1 failed, 1 running":  {Total: 4, Succeeded: 2, Failed: 1, Running: 1},
		"[xxxxxxxxxxxxxxxxxxxxxxxx] 0 of 2 succeeded, 1 expired, 1 removed": {Total: 2, Expired: 1, Removed: 1},
	} {
		require.Equal(t, want, progressBar(progress, 80))
		require.Equal(t, want[:39], progressBar(progress, 40))
	}
}

func TestDurationsTakeDaysAndNeverRoundToNoLimit(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]time.Duration{"7d": 7 * day, "1d12h": 36 * time.Hour, "1ms": time.Second, "0": 0} {
		var flag durationFlag
		require.NoError(t, flag.Set(text))
		require.EqualValues(t, want.Seconds(), flag.seconds(), text)
	}
}

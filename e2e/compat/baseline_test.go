package compat

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// broken returns the promises of a baseline that no longer hold.
func broken(baseline, current []string) []string {
	return slices.DeleteFunc(slices.Clone(baseline), func(line string) bool { return slices.Contains(current, line) })
}

// compare fails on a broken promise. If there is none, it may record the additions.
func compare(path string, current []string, record bool) error {
	text, err := os.ReadFile(path)
	if isFirstRecord := record && errors.Is(err, fs.ErrNotExist); err != nil && !isFirstRecord {
		return err
	}
	baseline := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	if lines := broken(baseline, current); len(lines) > 0 {
		return fmt.Errorf("%s promises what is now gone or changed:\n  %s", path, strings.Join(lines, "\n  "))
	}
	if !record {
		return nil
	}
	return os.WriteFile(path, []byte(strings.Join(slices.Compact(slices.Sorted(slices.Values(current))), "\n")+"\n"), 0o644)
}

func requireBaseline(t *testing.T, name string, current []string) {
	t.Helper()
	require.NotEmpty(t, current)
	require.NoError(t, compare(filepath.Join("testdata", name), current, os.Getenv("RECORD_BASELINE") != ""))
}

func TestABaselineTakesAdditionsAndRefusesRemovals(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "baseline.txt")
	require.ErrorIs(t, compare(path, []string{"a"}, false), fs.ErrNotExist)
	require.NoError(t, compare(path, []string{"a"}, true))
	require.NoError(t, compare(path, []string{"a", "b"}, false))
	require.NoError(t, compare(path, []string{"a"}, false), "b was not recorded")
	require.NoError(t, compare(path, []string{"a", "b"}, true))
	for _, record := range []bool{true, false} {
		require.ErrorContains(t, compare(path, []string{"a", "c"}, record), "gone or changed:\n  b")
	}
}

type edit struct{ from, to string }

// requireVerdicts edits a sample, and expects a broken line that has the given
// text, or none if that is empty.
func requireVerdicts(t *testing.T, sample string, list func(string) []string, verdicts map[edit]string) {
	t.Helper()
	for change, want := range verdicts {
		require.Contains(t, sample, change.from)
		got := broken(list(sample), list(strings.Replace(sample, change.from, change.to, 1)))
		if want == "" {
			require.Empty(t, got, "%q", change)
		} else {
			require.Contains(t, strings.Join(got, "\n"), want, "%q", change)
		}
	}
}

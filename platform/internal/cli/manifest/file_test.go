package manifest_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
)

func folderWith(t *testing.T, files map[string]string) string {
	t.Helper()
	folder := t.TempDir()
	for name, text := range files {
		path := filepath.Join(folder, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return folder
}

func named(name string) string { return strings.Replace(two, "two", name, 1) }

func TestAFolderIsReadInOrder(t *testing.T) {
	t.Parallel()
	folder := folderWith(t, map[string]string{
		"b.YML": named("b"), "a.json": named("a"), "empty.yaml": "", "nested/c.yaml": named("c"),
		"README.md": "not a manifest", "._a.yaml": "\x00\x05", ".git/config.yaml": "not a manifest",
	})
	names := func(source manifest.Source) (names []string) {
		objects, err := source.Load()
		require.NoError(t, err)
		for _, object := range objects {
			names = append(names, object.Ref.Name)
		}
		return names
	}
	require.Equal(t, []string{"a", "b"}, names(manifest.Source{Paths: []string{folder}}))
	require.Equal(t, []string{"piped", "a", "b", "c"},
		names(manifest.Source{Paths: []string{"-", folder}, Recursive: true, Stdin: strings.NewReader(named("piped"))}))
}

func TestEveryBrokenFileIsReportedAndNothingIsReturned(t *testing.T) {
	t.Parallel()
	folder := folderWith(t, map[string]string{"a.yaml": "kind: A", "b.yaml": two, "c.yaml": "\n\ta: b"})
	objects, err := manifest.Source{Paths: []string{folder, filepath.Join(folder, "absent.yaml")}}.Load()
	require.Empty(t, objects)
	require.ErrorContains(t, err, "a.yaml:1: apiVersion is missing")
	require.ErrorContains(t, err, "c.yaml:2: ")
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestNoObjectsIsAnError(t *testing.T) {
	t.Parallel()
	_, err := manifest.Source{Paths: []string{"-"}, Stdin: strings.NewReader("# nothing\n---\n")}.Load()
	require.ErrorContains(t, err, "no objects found")
	_, err = manifest.Source{Paths: []string{folderWith(t, map[string]string{"nested/a.yaml": two})}}.Load()
	require.ErrorContains(t, err, "-R also reads the folders within")
}

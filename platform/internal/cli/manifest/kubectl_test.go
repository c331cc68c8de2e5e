package manifest_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
)

// readByKubectl returns the objects that the real kubectl finds in a folder.
func readByKubectl(t *testing.T, folder string) []byte {
	t.Helper()
	assets := os.Getenv("KUBEBUILDER_ASSETS")
	require.NotEmpty(t, assets, "KUBEBUILDER_ASSETS must name a folder with kubectl; `make test` finds one")
	unused := httptest.NewServer(http.NotFoundHandler())
	defer unused.Close()
	// Removing an annotation that no object has prints each one as it was read.
	cmd := exec.CommandContext(t.Context(), filepath.Join(assets, "kubectl"),
		"annotate", "--local", "--server", unused.URL, "-f", folder, "-o", "json", "absent-")
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir()}, &stderr
	output, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return output
}

func TestFilesMeanWhatTheyMeanToKubectl(t *testing.T) {
	t.Parallel()
	texts := []string{
		header + "a: |\n  no final line end",
		header + "a: |+\n  kept\n\n--- # comment\n" + header + "...\n---#comment\n" + header + "...\n",
		header + "a: 'one\r\n  two'\r\nb: >\r\n  one\r\n\r\n  two\r\n",
		header + "a: \ufffd",
		asUTF16(binary.LittleEndian, "\ufeff"+header+"a: \ufffd"),
		"{apiVersion: v1, kind: A, metadata: {name: flow}, a: [yes, 010,],}",
		`{"apiVersion":"v1","kind":"A","metadata":{"name":"a"},"` + strings.Repeat("k", 2000) + "\"\n\t:\t\"\x7f\u0085\u2028\\ud83c\\udf0d\"}\n---\n" + header,
	}
	for _, value := range values {
		texts = append(texts, header+"value: "+value)
	}
	for _, name := range []string{
		"clean", "CRLF", "BOM", "no final line end", "UTF-16LE", "UTF-16BE", "empty documents", "tabs after colons", "JSON stream",
		"JSON without a gap", "JSON documents", "JSON escapes", "JSON in UTF-16", "List", "typed list", "typed list, bare item",
	} {
		require.Contains(t, savedForms(), name)
		texts = append(texts, savedForms()[name])
	}
	files := map[string]string{}
	for i, text := range texts {
		files[fmt.Sprintf("%03d.yaml", i)] = text
	}
	folder := folderWith(t, files)

	objects, err := manifest.Source{Paths: []string{folder}}.Load()
	require.NoError(t, err)
	printed := json.NewDecoder(bytes.NewReader(readByKubectl(t, folder)))
	for _, object := range objects {
		var raw json.RawMessage
		require.NoError(t, printed.Decode(&raw))
		var want, got map[string]any
		require.NoError(t, kubejson.Unmarshal(raw, &want))
		require.NoError(t, kubejson.Unmarshal(object.JSON, &got))
		unstructured.RemoveNestedField(want, "metadata", "annotations") // kubectl annotate leaves an empty map.
		require.Equal(t, want, got, files[filepath.Base(object.Position.File)])
	}
	require.False(t, printed.More(), "kubectl found more objects")
}

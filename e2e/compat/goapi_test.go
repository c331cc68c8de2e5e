package compat

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// publicPackages loads, from the compiler's export data, each package of the
// three product modules that another module can import.
func publicPackages(t *testing.T) (packages []*types.Package) {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.ImportPath}}\t{{.Name}}\t{{.Export}}",
		modulePrefix+"protocol/...", modulePrefix+"platform/...", modulePrefix+"operator/...")
	// As make build compiles them, so that its cache serves.
	list.Env = append(os.Environ(), "CGO_ENABLED=0")
	list.Stderr = t.Output()
	output, err := list.Output()
	require.NoError(t, err)

	for line := range strings.Lines(string(output)) {
		fields := strings.Split(strings.TrimRight(line, "\r\n"), "\t")
		importPath, name, exportFile := fields[0], fields[1], fields[2]
		if name == "main" || strings.Contains(importPath+"/", "/internal/") {
			continue
		}
		open := func(string) (io.ReadCloser, error) { return os.Open(exportFile) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(importPath)
		require.NoError(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

func TestTheGoAPIKeepsItsBaseline(t *testing.T) {
	t.Parallel()
	var lines []string
	for _, pkg := range publicPackages(t) {
		lines = append(lines, listGoAPI(pkg)...)
	}
	for _, line := range lines {
		require.NotRegexp(t, `labstack/echo|gorm\.io|lestrrat-go`, line, "these libraries must stay replaceable")
	}
	requireBaseline(t, "go-api.txt", lines)
}

const sampleAPI = `package sample
const Limit = 10
var ErrGone error
type Config struct { Name string "json:\"name\""; secret int }
func (c Config) Valid() bool { return c.secret == 0 }
type Handler interface { Handle(id string) error }
func New[T any](config Config, notify func(count int), tags ...string) *T { return nil }
`

func TestTheGoAPICheckTellsABreakFromAnAddition(t *testing.T) {
	t.Parallel()
	list := func(source string) []string {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "sample.go", source, 0)
		require.NoError(t, err)
		pkg, err := new(types.Config).Check("sample", files, []*ast.File{file}, nil)
		require.NoError(t, err)
		return listGoAPI(pkg)
	}
	requireVerdicts(t, sampleAPI, list, map[edit]string{
		{"Limit = 10", "Limit = 11"}:              "const Limit",
		{"ErrGone", "errGone"}:                    "var ErrGone",
		{"Name string", "Name []byte"}:            "field Config.Name",
		{`\"name\"`, `\"title\"`}:                 "field Config.Name",
		{"(c Config)", "(c *Config)"}:             "method (Config).Valid",
		{"Handle(id", "Close(); Handle(id"}:       "type Handler",
		{"...string", "[]string"}:                 "func New",
		{"T any", "T comparable"}:                 "func New",
		{"secret int", "secret int8; Added bool"}: "",
		{"count int", "n int"}:                    "",
		{"id string", "key string"}:               "",
		{"const", "func Added() {}\nconst"}:       "",
	})
}

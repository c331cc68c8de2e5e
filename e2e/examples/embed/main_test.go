package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness/checkout"
)

func Example() {
	main()
	// Output:
	// edge has started in the north
	// backed up to /backups/orders
}

// A user's module sees only what is exported, and has no workspace to lean on.
func TestTheExampleBuildsAsAModuleOfItsOwn(t *testing.T) {
	root, err := checkout.Root()
	require.NoError(t, err)
	dir := t.TempDir()
	for _, file := range []string{"main.go", "../../go.mod", "../../go.sum"} {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(file)), content, 0o600))
	}
	goTool := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off", "CGO_ENABLED=0")
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, string(output))
		return string(output)
	}
	// It starts from this module's versions so that the test needs no network.
	goTool("mod", "edit", "-module=example.com/outside")
	for _, module := range []string{"protocol", "platform", "operator"} {
		goTool("mod", "edit", "-replace=github.com/appbahn/tunnel/"+module+"="+filepath.Join(root, module))
	}
	require.Contains(t, goTool("run", "."), "backed up to /backups/orders")
	require.NotContains(t, goTool("list", "-deps", "."), "sigs.k8s.io/controller-runtime")
}

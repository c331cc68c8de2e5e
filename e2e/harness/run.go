package harness

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Result is what a program that ran to its end left behind.
type Result struct {
	Stdout   string
	Stderr   string
	ExitCode int

	t    testing.TB
	args []string
}

// Run runs a program to its end, whatever its exit code, in an empty home folder.
func Run(t testing.TB, env Env, stdin, path string, args ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*Timeout)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = merge(Env{"HOME": t.TempDir()}, env).list()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		err = ctx.Err()
	}
	require.NoError(t, err, "%s\n%s%s", cmd, &stdout, &stderr)
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode(), t: t, args: cmd.Args}
}

// OK requires exit code 0 and returns the standard output.
func (r Result) OK() string {
	r.t.Helper()
	require.Zero(r.t, r.ExitCode, "exit code of %q\n%s", r.args, r.Output())
	return r.Stdout
}

// Output returns the standard output followed by the standard error.
func (r Result) Output() string { return r.Stdout + r.Stderr }

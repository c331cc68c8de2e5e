// Command with-servers runs a command with what the tests need: a PostgreSQL
// server in TEST_DATABASE_URL and a control plane's programs in
// KUBEBUILDER_ASSETS. A variable that is already set is kept.
//
//	go run ./e2e/cmd/with-servers go test ./platform/...
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/appbahn/tunnel/e2e/harness/controlplane"
	"github.com/appbahn/tunnel/e2e/harness/postgres"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: with-servers COMMAND [ARGUMENT...]")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1], os.Args[2:])
	stop()
	if exit, ok := errors.AsType[*commandExit](err); ok {
		os.Exit(exit.code)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "with-servers:", err)
		os.Exit(1)
	}
}

// commandExit is the command's own failure, which it has reported itself.
type commandExit struct{ code int }

func (e *commandExit) Error() string { return fmt.Sprintf("exit code %d", e.code) }

func run(ctx context.Context, program string, args []string) (err error) {
	assets, err := controlplane.Assets(ctx)
	if err != nil {
		return err
	}
	databaseURL := os.Getenv(postgres.URLVariable)
	if databaseURL == "" {
		// Tests of durability start a server of their own, so this one need not sync.
		server, startErr := postgres.Start(ctx, "fsync=off", "max_connections=500")
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, server.Close()) }()
		databaseURL = server.URL
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), controlplane.AssetsVariable+"="+assets, postgres.URLVariable+"="+databaseURL)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 30 * time.Second
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return &commandExit{code: exit.ExitCode()}
	}
	return err
}

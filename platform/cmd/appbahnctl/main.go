// Command appbahnctl manages clusters through an AppBahn platform.
package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/appbahn/tunnel/platform/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the program even while it waits for input.
	context.AfterFunc(ctx, stop)
	process := cli.Process{
		Args: os.Args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		Getenv: os.Getenv, LocalURL: cli.LocalURL,
	}
	if folder, err := os.UserConfigDir(); err == nil {
		process.UserDir = filepath.Join(folder, "appbahn")
	}
	os.Exit(cli.Run(ctx, process))
}

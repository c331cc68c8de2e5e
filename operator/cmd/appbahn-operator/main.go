// Command appbahn-operator connects a Kubernetes cluster to an AppBahn platform.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the program at once.
	if err := newCommand(os.Getenv).ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "appbahn-operator:", err)
		os.Exit(1)
	}
}

func newCommand(getenv func(string) string) *cobra.Command {
	s := &settings{}
	root := &cobra.Command{
		Use:   "appbahn-operator",
		Short: "Connect this Kubernetes cluster to an AppBahn platform",
		Long: "The operator dials out to the platform, carries out its commands and reports back.\n" +
			"Every flag can also be set by the variable shown with it; the flag wins.",
		Example:       "  appbahn-operator --platform-url https://appbahn.example.com --cluster-name eu-1",
		Version:       versionText(),
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.load(cmd.Flags(), getenv); err != nil {
				return err
			}
			err := run(cmd.Context(), s)
			if errors.Is(err, context.Canceled) && cmd.Context().Err() != nil {
				return nil // Told to stop while it was starting.
			}
			return s.translate(err)
		},
	}
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetVersionTemplate("appbahn-operator {{.Version}}\n")
	s.define(root.PersistentFlags())
	root.AddCommand(newDoctorCommand(s, getenv), &cobra.Command{
		Use:   "version",
		Short: "Print the release and the protocol versions",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "appbahn-operator", versionText())
			return err
		},
	})
	return root
}

func versionText() string {
	return fmt.Sprintf("%s (protocol %s)", protocol.Release, protocol.Supported())
}

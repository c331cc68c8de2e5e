// Command appbahn-platform serves the tunnel, the admin API and the console.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/kube"
	"github.com/appbahn/tunnel/platform/internal/serve"
	"github.com/appbahn/tunnel/protocol"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "appbahn-platform:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	version := fmt.Sprintf("%s (protocol versions %s)", protocol.Release, protocol.Supported())
	root := &cobra.Command{
		Use: "appbahn-platform", Short: "The end of the tunnel that operators dial",
		Version: version, SilenceUsage: true, SilenceErrors: true,
	}
	root.AddCommand(serveCommand(), initSecretsCommand(), &cobra.Command{
		Use: "version", Short: "Print the release and the protocol versions", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), root.Name(), version)
			return err
		},
	})
	return root
}

func serveCommand() *cobra.Command {
	var settings serve.Settings
	command := &cobra.Command{
		Use: "serve", Short: "Serve the tunnel, the admin API and the console", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := serve.ReadEnvironment(cmd.Flags(), os.Getenv); err != nil {
				return err
			}
			return settings.Run(cmd.Context(), cmd.Flags(), cmd.ErrOrStderr())
		},
	}
	settings.Bind(command.Flags())
	return command
}

func initSecretsCommand() *cobra.Command {
	var namespace, databaseHost string
	command := &cobra.Command{
		Use: "init-secrets", Short: "Create the Kubernetes Secrets that an install lacks", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := serve.ReadEnvironment(cmd.Flags(), os.Getenv); err != nil {
				return err
			}
			if namespace == "" {
				return errors.New("--namespace is needed outside a pod")
			}
			return serve.InitSecrets(cmd.Context(), cmd.OutOrStdout(), namespace, databaseHost)
		},
	}
	command.Flags().StringVar(&namespace, "namespace", kube.OwnNamespace(), "where to create them")
	command.Flags().StringVar(&databaseHost, "database-host", "", "also create a password and URL for the PostgreSQL at this host")
	serve.BindVariables(command.Flags())
	return command
}

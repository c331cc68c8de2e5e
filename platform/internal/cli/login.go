package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/exit"
	"github.com/appbahn/tunnel/platform/internal/cli/login"
	"github.com/appbahn/tunnel/platform/internal/cli/output"
	"github.com/appbahn/tunnel/protocol/admin"
)

// loginReport is what login and logout print. It never holds the token.
type loginReport struct {
	URL        string          `json:"url,omitempty"`
	Principal  admin.Principal `json:"principal,omitzero"`
	ConfigFile string          `json:"configFile"`
}

func loginCommand(g *globals, out *output.Printer, prompt io.Writer) *cobra.Command {
	return &cobra.Command{
		Use:   "login URL",
		Short: "Check a token, and save it with the platform's address",
		Long: "Check a token, and save it with the platform's address, --ca-file and --cluster, in a file that only you can read.\n" +
			"The token is asked for, or read from stdin, unless a flag or variable gives it.",
		Example: "  appbahnctl login https://tunnel.example.com --ca-file ca.pem",
		Args:    arguments(0, 1),
		RunE: g.offline(func(ctx context.Context, args []string) error {
			settings := &g.login
			if len(args) == 1 {
				settings.URL = strings.TrimRight(args[0], "/")
			}
			if settings.URL == "" || settings.ConfigPath == "" {
				return exit.Errorf(exit.Usage, "login needs the platform's URL and, where there is no home folder, --config")
			}
			address, err := login.ParseURL(settings.URL)
			if err != nil {
				return err
			}
			if address.Scheme == "http" && !login.IsLoopback(address) {
				out.Notef("Warning: %s is not encrypted, so the token can be read on its way.", settings.URL)
			}
			if err := settings.AskForToken(prompt); err != nil {
				return err
			}
			s, err := g.newSession()
			if err != nil {
				return err
			}
			if err := checkAndSave(ctx, s.client, out, settings); err != nil {
				return err
			}
			if override := strings.TrimRight(g.getenv(variableOf("url")), "/"); override != "" && override != settings.URL {
				out.Notef("APPBAHN_URL names another platform, and wins over this login while it is set.")
			}
			return nil
		}),
	}
}

// checkAndSave saves a login once the platform has accepted its token and knows its cluster.
func checkAndSave(ctx context.Context, client *admin.Client, out *output.Printer, settings *login.Settings) error {
	info, err := platformInfo(ctx, client)
	if err != nil {
		return err
	}
	if settings.Cluster != "" {
		if _, err := client.GetCluster(ctx, settings.Cluster); err != nil {
			return err
		}
	}
	if err := settings.Save(); err != nil {
		return fmt.Errorf("save the login: %w", err)
	}
	out.Data(loginReport{URL: settings.URL, Principal: info.Principal, ConfigFile: settings.ConfigPath})
	out.Linef("logged in to %s as %s (%s); saved in %s", settings.URL, info.Principal.Name, info.Principal.Role, settings.ConfigPath)
	return nil
}

func logoutCommand(g *globals, out *output.Printer) *cobra.Command {
	return &cobra.Command{
		Use: "logout", Short: "Remove the saved login; the token itself stays valid", Args: arguments(0, 0),
		RunE: g.offline(func(context.Context, []string) error {
			// Read first, so that a wrong --config removes nobody's file.
			saved, err := g.login.Saved()
			if err != nil {
				return err
			}
			if g.explicit("url") && saved.URL != "" && saved.URL != g.login.URL {
				return exit.Errorf(exit.Usage, "the saved login is for %s, and --url names another platform", saved.URL)
			}
			if err := os.Remove(g.login.ConfigPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			out.Data(loginReport{ConfigFile: g.login.ConfigPath})
			out.Linef("logged out")
			return nil
		}),
	}
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol/admin"
)

// session is what login and logout report. It never holds the token.
type session struct {
	URL        string          `json:"url,omitempty"`
	Principal  admin.Principal `json:"principal,omitzero"`
	ConfigFile string          `json:"configFile"`
}

func (a *app) loginCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "login URL",
		Short: "Check a token, and save it with the platform's address",
		Long: "Check a token, and save it with the platform's address, --ca-file and --cluster, in a file that only you can read.\n" +
			"The token is asked for, or read from stdin, unless a flag or variable gives it.",
		Example: "  appbahnctl login https://tunnel.example.com --ca-file ca.pem",
		Args:    arguments(0, 1),
		RunE: a.offline(func(ctx context.Context, args []string) error {
			s := &a.settings
			if len(args) == 1 {
				s.url = strings.TrimRight(args[0], "/")
			}
			if s.url == "" || a.loginPath() == "" {
				return exitf(exitUsage, "login needs the platform's URL and, where there is no home folder, --config")
			}
			address, err := parseURL(s.url)
			if err != nil {
				return err
			}
			if address.Scheme == "http" && !isLoopback(address) {
				a.notef("Warning: %s is not encrypted, so the token can be read on its way.", s.url)
			}
			if err := a.askForToken(ctx); err != nil {
				return err
			}
			return a.login(ctx)
		}),
	}
}

func (a *app) askForToken(ctx context.Context) error {
	s := &a.settings
	if s.token != "" || s.tokenFile != "" {
		return a.findToken("")
	}
	file, isFile := a.process.Stdin.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) {
		var err error
		s.tokenOrigin = "stdin"
		s.token, err = a.readText(manifest.Stdin)
		return err
	}
	// In raw mode Ctrl-C ends the prompt, and the echo is always turned back on.
	state, err := term.MakeRaw(int(file.Fd()))
	if err != nil {
		return fmt.Errorf("ask for the token: %w", err)
	}
	defer func() { _ = term.Restore(int(file.Fd()), state) }()
	s.tokenOrigin = "the prompt"
	s.token, err = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{file, a.stderr}, "").ReadPassword("Admin token: ")
	if err != nil {
		return exitf(exitInterrupted, "no token was given")
	}
	return ctx.Err()
}

func (a *app) login(ctx context.Context) error {
	s := &a.settings
	if err := a.makeClient(); err != nil {
		return err
	}
	info, err := a.info(ctx)
	if err != nil {
		return err
	}
	saved := login{URL: s.url, Token: s.token, Cluster: s.cluster}
	if s.cluster != "" {
		if _, err := a.client.GetCluster(ctx, s.cluster); err != nil {
			return err
		}
	}
	if s.caFile != "" {
		if saved.CAFile, err = filepath.Abs(s.caFile); err != nil {
			return fmt.Errorf("find the CA file: %w", err)
		}
	}
	if err := saved.write(a.loginPath()); err != nil {
		return fmt.Errorf("save the login: %w", err)
	}
	a.data(session{URL: s.url, Principal: info.Principal, ConfigFile: a.loginPath()})
	a.linef("logged in to %s as %s (%s); saved in %s", s.url, info.Principal.Name, info.Principal.Role, a.loginPath())
	if override := strings.TrimRight(a.process.Getenv(variableOf("url")), "/"); cmp.Or(override, s.url) != s.url {
		a.notef("APPBAHN_URL names another platform, and wins over this login while it is set.")
	}
	return nil
}

func (a *app) logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logout", Short: "Remove the saved login; the token itself stays valid", Args: arguments(0, 0),
		RunE: a.offline(func(context.Context, []string) error {
			// Read first, so that a wrong --config removes nobody's file.
			saved, err := a.readLogin()
			if err != nil {
				return badInput(err)
			}
			if a.settings.urlFlag && saved.URL != "" && saved.URL != a.settings.url {
				return exitf(exitUsage, "the saved login is for %s, and --url names another platform", saved.URL)
			}
			if err := os.Remove(a.loginPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			a.data(session{ConfigFile: a.loginPath()})
			a.linef("logged out")
			return nil
		}),
	}
}

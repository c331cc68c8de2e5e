package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

var errNoToken = errors.New("no admin token")

// connect fills the settings' gaps from the config file and makes the client.
func (a *app) connect() error {
	saved, err := a.readLogin()
	if err != nil {
		return badInput(err)
	}
	s := &a.settings
	// A misspelt file must not send the change to a platform on this machine.
	if _, err := os.Stat(s.configPath); s.configFlag && s.url == "" && errors.Is(err, fs.ErrNotExist) {
		return exitf(exitUsage, "--config names %s, which does not exist", s.configPath)
	}
	s.url = cmp.Or(s.url, saved.URL, a.process.LocalURL)
	if s.url != cmp.Or(saved.URL, a.process.LocalURL) {
		saved = login{} // it belongs to another platform
	}
	s.caFile, s.cluster = cmp.Or(s.caFile, saved.CAFile), cmp.Or(s.cluster, saved.Cluster)
	if _, err := parseURL(s.url); err != nil {
		return err
	}
	if err := a.findToken(saved.Token); err != nil {
		return err
	}
	return a.makeClient()
}

func parseURL(address string) (*url.URL, error) {
	if strings.Contains(address, "@") {
		return nil, exitf(exitUsage, "the platform's URL must not hold a user name or password")
	}
	if _, err := admin.NewClient(address, "", nil); err != nil {
		return nil, badInput(err)
	}
	return url.Parse(address)
}

func (a *app) findToken(saved string) (err error) {
	s := &a.settings
	switch {
	case s.token != "" && s.tokenFile != "":
		return exitf(exitUsage, "both a token and a token file are set; keep one")
	case s.token != "":
		return nil
	case s.tokenFile != "":
		s.tokenOrigin = s.tokenFile
		if s.token, err = a.readText(s.tokenFile); err != nil {
			return badInput(err)
		}
		return nil
	case saved != "":
		s.token, s.tokenOrigin = saved, a.loginPath()
		return nil
	case s.url == a.process.LocalURL:
		return a.findLocalToken()
	}
	return withHint(exitf(exitDenied, "%w for %s", errNoToken, s.url), "Run `appbahnctl login %s`, or set APPBAHN_TOKEN.", s.url)
}

func (a *app) findLocalToken() (err error) {
	s := &a.settings
	err = fs.ErrNotExist
	if folder := cmp.Or(a.process.Getenv("PLATFORM_DATA_DIR"), a.process.UserDir); folder != "" {
		s.tokenOrigin = filepath.Join(folder, "admin-token")
		s.token, err = a.readText(s.tokenOrigin)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return withHint(exitf(exitDenied, "%w: none is set, and no platform on this machine has made one", errNoToken),
			"Start `appbahn-platform serve`, run `appbahnctl login URL`, or set APPBAHN_URL and APPBAHN_TOKEN.")
	}
	if err != nil {
		return exitError{err, exitDenied}
	}
	return nil
}

// readText reads a small file, or stdin, without the white space around it.
func (a *app) readText(path string) (string, error) {
	file, err := manifest.ReadFile(path, a.process.Stdin)
	if err != nil {
		return "", err
	}
	text, err := file.Text()
	return strings.TrimSpace(text), err
}

func (a *app) makeClient() error {
	s := &a.settings
	s.token = strings.TrimSpace(s.token)
	if s.token == "" || strings.ContainsFunc(s.token, isUnsafe) {
		return exitf(exitDenied, "the token from %s is empty or is not one line of text", s.tokenOrigin)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	if s.caFile != "" {
		_, roots, err := a.readCA(s.caFile)
		if err != nil {
			return err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	if s.caFlag && strings.HasPrefix(s.url, "http://") {
		a.notef("Warning: --ca-file does not protect the connection to %s, which is not https.", s.url)
	}
	retrying := &retrier{next: transport, platform: s.url, patience: s.retryFor, attemptTimeout: defaultAttemptTimeout, notef: a.notef}
	if s.timeoutFlag && s.timeout > 0 && !a.rules.waits {
		retrying.attemptTimeout = s.timeout
	}
	if s.timeout > 0 && !s.retrySet {
		retrying.patience = min(s.retryFor, s.timeout)
	}
	retrying.reached = s.retrySet
	client, err := admin.NewClient(s.url, s.token, &http.Client{Transport: retrying})
	if err != nil {
		return badInput(err)
	}
	a.client = client
	return nil
}

func (a *app) readCA(path string) (string, *x509.CertPool, error) {
	text, err := a.readText(path)
	if err != nil {
		return "", nil, badInput(err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(text)) {
		return "", nil, exitf(exitUsage, "%s: no PEM certificate found", path)
	}
	return text, roots, nil
}

// info also refuses a platform that shares no protocol version with this program.
func (a *app) info(ctx context.Context) (*admin.Info, error) {
	info, err := a.client.Info(ctx)
	if err != nil {
		return nil, err
	}
	ours := protocol.Supported()
	if _, ok := ours.Negotiate(info.ProtocolVersions); !ok {
		return info, fmt.Errorf("this appbahnctl speaks protocol versions %s and the platform %s: upgrade the older of the two",
			ours, info.ProtocolVersions)
	}
	return info, nil
}

func isLoopback(address *url.URL) bool {
	return address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback()
}

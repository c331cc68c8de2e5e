// Command appbahn-operator connects a Kubernetes cluster to an AppBahn platform.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/appbahn/tunnel/operator"
	appv1 "github.com/appbahn/tunnel/operator/api/v1"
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

const (
	leaseName = "appbahn-operator"
	// stopTimeout is the time that the other runnables get to stop, after the tunnel's own.
	stopTimeout = 15 * time.Second
)

// run starts the operator, and returns when ctx ends or the operator fails.
func run(ctx context.Context, s *settings) error {
	logger := s.installLogger()
	for _, cause := range s.unusedFlags {
		logger.Warn("a flag has no effect", "cause", cause)
	}
	config, err := s.connect()
	if err != nil {
		return err
	}
	if err := ensureNamespace(ctx, config, s.options.Namespace); err != nil {
		return err
	}
	mgr, err := s.newManager(config)
	if err != nil {
		return err
	}
	s.options.Tunnel.Logger, s.options.Tunnel.Metrics = logger, metrics.Registry
	s.options.SettingNames = s.names
	s.options.Apps = &operator.AppOptions{Webhook: s.webhook}
	if _, err := operator.Add(ctx, mgr, s.options); err != nil {
		return err
	}
	logger.Info("starting the operator", "version", protocol.Release, "cluster", s.options.Tunnel.ClusterName, "namespace", s.options.Namespace)
	return mgr.Start(ctx)
}

// newManager returns a Manager with the probes, and with leader election if that is on.
func (s *settings) newManager(config *rest.Config) (manager.Manager, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), appv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	options := manager.Options{
		Scheme:                  scheme,
		Cache:                   cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Metrics:                 metricsserver.Options{BindAddress: cmp.Or(s.metricsListen, "0")},
		HealthProbeBindAddress:  s.healthListen,
		LeaderElectionNamespace: s.options.Namespace,
		LeaderElectionID:        leaseName,
		LeaseDuration:           &s.leaseDuration,
		GracefulShutdownTimeout: new(s.options.Tunnel.ShutdownGrace + stopTimeout),
	}
	if s.leaderElection {
		var err error
		s.options.Lease, err = operator.ElectLeader(config, &options)
		if err != nil {
			return nil, fmt.Errorf("OPERATOR_LEASE_DURATION: %w", err)
		}
	}
	mgr, err := manager.New(config, options)
	if err != nil {
		return nil, fmt.Errorf("set up the manager: %w", err)
	}
	// A restart fixes neither a pending key nor a platform that is away, and a
	// standby that is not ready would stall a rolling update.
	return mgr, errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping))
}

// installLogger returns the operator's logger, and sets that of the Kubernetes
// libraries. It keeps those at info even for debug, since
// at their higher levels they print whole objects.
func (s *settings) installLogger() *slog.Logger {
	libraries := logr.FromSlogHandler(s.logHandler(max(s.logLevel, slog.LevelInfo)))
	log.SetLogger(libraries)
	klog.SetLogger(libraries)
	return slog.New(s.logHandler(s.logLevel))
}

func (s *settings) logHandler(level slog.Level) slog.Handler {
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: s.translateAttr}
	if s.logFormat == "json" {
		return slog.NewJSONHandler(os.Stderr, options)
	}
	return slog.NewTextHandler(os.Stderr, options)
}

// translate makes an error of the library name variables in place of fields.
func (s *settings) translate(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(s.names.Translate(err.Error()))
}

// translateAttr does the same for a log line's message and errors.
func (s *settings) translateAttr(_ []string, attr slog.Attr) slog.Attr {
	switch value := attr.Value.Any().(type) {
	case string:
		return slog.String(attr.Key, s.names.Translate(value))
	case error:
		return slog.Any(attr.Key, s.translate(value))
	}
	return attr
}

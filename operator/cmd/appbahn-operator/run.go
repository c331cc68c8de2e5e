package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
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

const (
	leaseName = "appbahn-operator"
	// afterGoodbye is the time that the other runnables get to stop.
	afterGoodbye = 15 * time.Second
)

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
	s.options.Apps = &operator.AppOptions{Webhook: s.webhook}
	if _, err := operator.Add(ctx, mgr, s.options); err != nil {
		return err
	}
	logger.Info("starting the operator", "version", protocol.Release, "cluster", s.options.Tunnel.ClusterName, "namespace", s.options.Namespace)
	return mgr.Start(ctx)
}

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
		GracefulShutdownTimeout: ptr.To(s.options.Tunnel.ShutdownGrace + afterGoodbye),
	}
	if s.leaderElection {
		var err error
		if s.options.Lease, err = operator.ElectLeader(config, &options); err != nil {
			return nil, fmt.Errorf("OPERATOR_LEASE_DURATION: %w", err)
		}
	}
	mgr, err := manager.New(config, options)
	if err != nil {
		return nil, fmt.Errorf("set up the manager: %w", err)
	}
	// A restart cures neither a pending key nor a platform that is away, and a
	// standby that is not ready would stall a rolling update.
	return mgr, errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping))
}

// installLogger keeps the Kubernetes libraries at info even for debug, since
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

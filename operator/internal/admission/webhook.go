// Package admission is the validating webhook on Apps. It decides from the
// policy snapshot and the cluster alone, so it works with the platform away.
package admission

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	runtimeadmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const (
	requestTimeout  = 30 * time.Second
	shutdownTimeout = 5 * time.Second
)

// Webhook listens only while its operator leads, because the reservations that
// keep racing requests within a quota are in one process's memory.
type Webhook struct {
	config    Config
	informers cache.Informers
	client    client.Client
	live      client.Reader
}

// New checks config, and names the setting that is wrong.
func New(mgr manager.Manager, config Config) (*Webhook, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	return &Webhook{config: config.withDefaults(), informers: mgr.GetCache(), client: mgr.GetClient(), live: mgr.GetAPIReader()}, nil
}

// Around serves for as long as inner runs. The tunnel finishes its commands
// after it is told to stop, and their writes need the webhook.
func (w *Webhook) Around(inner manager.Runnable) manager.Runnable {
	return manager.RunnableFunc(func(ctx context.Context) error {
		serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
		defer stopServing()
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return w.serve(serving) })
		group.Go(func() error {
			defer stopServing()
			return inner.Start(ctx)
		})
		return group.Wait()
	})
}

func (w *Webhook) serve(ctx context.Context) error {
	ledger := newLedger(w.listHoldings, w.config.ReservationTTL)
	if err := follow(ctx, w.informers, ledger); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", w.config.Listen)
	if err != nil {
		return fmt.Errorf("listen on OPERATOR_WEBHOOK_LISTEN: %w", err)
	}
	route := newRoute(w, listener.Addr())
	server := &http.Server{
		Handler:     &runtimeadmission.Webhook{Handler: &reviewer{Webhook: w, ledger: ledger}},
		TLSConfig:   &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: route.certificates.serving},
		ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(w.config.Logger.Handler(), slog.LevelDebug),
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serve the webhook: %w", err)
		}
		return nil
	})
	group.Go(func() error {
		ledger.sweepUntilDone(ctx)
		return nil
	})
	group.Go(func() error {
		route.maintainUntilDone(ctx)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		route.withdraw(ctx)
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	})
	return group.Wait()
}

// Package admission is the validating webhook on Apps. It decides from the
// policy snapshot and the cluster alone, so it works with the platform away.
package admission

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	runtimeadmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/appbahn/tunnel/operator/internal/setting"
	"github.com/appbahn/tunnel/protocol"
)

const (
	// DefaultConfiguration is the ValidatingWebhookConfiguration of the manifests.
	DefaultConfiguration = "appbahn-operator"

	// The API server gives up on a write after 34 s.
	defaultReservationTTL = 40 * time.Second
	defaultCertificateTTL = 90 * 24 * time.Hour
	defaultRepairInterval = 10 * time.Second

	requestTimeout  = 30 * time.Second
	shutdownTimeout = 5 * time.Second
)

// Audit receives each decision but those on dry runs. It must not block.
type Audit interface {
	ReportApproval(protocol.AdmissionApproved)
	ReportDenial(protocol.AdmissionDenied)
}

// Endpoint says where the webhook listens and how the API server gets there. It
// needs either Service and PodName, or URL. Its errors name the fields of
// operator.WebhookOptions.
type Endpoint struct {
	Listen string
	// Service is in Namespace, and selects the pod that has [LeaderLabel].
	Service   string
	Namespace string
	PodName   string
	// URL is where the API server finds an operator outside a pod. Port 0
	// stands for the one that it listens on.
	URL string
	// Configuration is [DefaultConfiguration] when empty.
	Configuration string
}

// Config is what a [Webhook] works with. Names and the durations are optional.
type Config struct {
	Endpoint
	// Policy returns the policy in force, or nil if the cluster has none.
	Policy func(context.Context) (*protocol.QuotaRBAC, error)
	// Allowed picks the namespaces in which the operator runs Apps.
	Allowed func(namespace string) bool
	Audit   Audit
	// Fence fails once this process may have lost the lead.
	Fence func(context.Context) error
	// Names words the settings in refusals.
	Names  setting.Names
	Logger *slog.Logger

	// ReservationTTL is how long an admitted write may take to be stored.
	ReservationTTL time.Duration
	// CertificateTTL is a certificate's life, half of which passes before renewal.
	CertificateTTL time.Duration
	// RepairInterval is how often the route to the webhook is checked.
	RepairInterval time.Duration
}

func (e Endpoint) validate() error {
	if _, _, err := net.SplitHostPort(e.Listen); err != nil {
		return fmt.Errorf("WebhookOptions.Listen must look like :9443: %w", err)
	}
	switch {
	case (e.Service == "") == (e.URL == ""):
		return errors.New("the webhook needs exactly one of WebhookOptions.Service (in a pod) and WebhookOptions.URL (outside one)")
	case e.Service != "" && e.PodName == "":
		return errors.New("WebhookOptions.Service needs WebhookOptions.PodName, to route the Service to the leader")
	case e.Service != "":
		return nil
	}
	if u, err := url.Parse(e.URL); err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return errors.New("WebhookOptions.URL must look like https://host:9443, with no user, query or fragment")
	}
	return nil
}

// host returns the name that the API server calls, which the certificate must have.
func (e Endpoint) host() string {
	if u, err := url.Parse(e.URL); err == nil && u.Host != "" {
		return u.Hostname()
	}
	return e.Service + "." + e.Namespace + ".svc"
}

// withPortOf puts the listener's port in the place of a port 0 in the URL.
func (e Endpoint) withPortOf(listening net.Addr) Endpoint {
	if u, err := url.Parse(e.URL); err == nil && u.Port() == "0" {
		_, port, _ := net.SplitHostPort(listening.String())
		u.Host = net.JoinHostPort(u.Hostname(), port)
		e.URL = u.String()
	}
	return e
}

func (c Config) withDefaults() Config {
	c.Configuration = cmp.Or(c.Configuration, DefaultConfiguration)
	c.ReservationTTL = cmp.Or(c.ReservationTTL, defaultReservationTTL)
	c.CertificateTTL = cmp.Or(c.CertificateTTL, defaultCertificateTTL)
	c.RepairInterval = cmp.Or(c.RepairInterval, defaultRepairInterval)
	return c
}

// Webhook serves the API server's reviews of writes to Apps. It listens only while
// its operator leads, because the reservations that keep racing requests within a
// quota are in one process's memory.
type Webhook struct {
	config    Config
	informers cache.Informers
	client    client.Client
	live      client.Reader
}

// New returns a webhook that is not yet running, or names the setting that is wrong.
func New(mgr manager.Manager, config Config) (*Webhook, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	return &Webhook{config: config.withDefaults(), informers: mgr.GetCache(), client: mgr.GetClient(), live: mgr.GetAPIReader()}, nil
}

// Around returns a runnable that serves for as long as inner runs. The tunnel
// finishes its commands after it is told to stop, and their writes need the webhook.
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

// serve answers reviews, and keeps the route to this process in order, until ctx ends.
func (w *Webhook) serve(ctx context.Context) error {
	ledger := newLedger(appLister(w.live), w.config.ReservationTTL)
	if err := ledger.watch(ctx, w.informers); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", w.config.Listen)
	if err != nil {
		return fmt.Errorf("listen on WebhookOptions.Listen: %w", err)
	}
	route := &route{
		endpoint: w.config.withPortOf(listener.Addr()), certificates: &certificates{host: w.config.host(), ttl: w.config.CertificateTTL},
		interval: w.config.RepairInterval, fence: w.config.Fence, writer: w.client, live: w.live, logger: w.config.Logger,
	}
	reviewer := &reviewer{
		policy: w.config.Policy, allowed: w.config.Allowed, ledger: ledger, audit: w.config.Audit,
		fence: w.config.Fence, writer: w.client, live: w.live, names: w.config.Names, logger: w.config.Logger,
	}
	server := &http.Server{
		Handler:     &runtimeadmission.Webhook{Handler: reviewer},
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
		wait.UntilWithContext(ctx, ledger.sweep, w.config.ReservationTTL)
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

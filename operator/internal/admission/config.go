package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"time"

	"github.com/appbahn/tunnel/operator/internal/snapshot"
	"github.com/appbahn/tunnel/protocol"
)

const (
	// DefaultConfiguration is the ValidatingWebhookConfiguration of the manifests.
	DefaultConfiguration = "appbahn-operator"

	// The API server gives up on a write after 34 s.
	defaultReservationTTL = 40 * time.Second
	defaultCertificateTTL = 90 * 24 * time.Hour
	defaultRepairInterval = 10 * time.Second
)

// Audit receives each decision but those on dry runs. It must not block.
type Audit interface {
	ReportApproval(protocol.AdmissionApproved)
	ReportDenial(protocol.AdmissionDenied)
}

// Config needs either Service and PodName, or URL.
type Config struct {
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

	Snapshots *snapshot.Store
	// Allowed picks the namespaces in which the operator runs Apps.
	Allowed func(namespace string) bool
	Audit   Audit
	Logger  *slog.Logger
	// Fence, if set, fails once this process may have lost the lead.
	Fence func(context.Context) error

	// ReservationTTL is how long an admitted write may take to be stored.
	ReservationTTL time.Duration
	// CertificateTTL is a certificate's life, half of which passes before renewal.
	CertificateTTL time.Duration
	// RepairInterval is how often the route to the webhook is checked.
	RepairInterval time.Duration
}

func (c Config) validate() error {
	if _, _, err := net.SplitHostPort(c.Listen); err != nil {
		return fmt.Errorf("OPERATOR_WEBHOOK_LISTEN must look like :9443: %w", err)
	}
	switch {
	case (c.Service == "") == (c.URL == ""):
		return errors.New("the webhook needs exactly one of OPERATOR_WEBHOOK_SERVICE (in a pod) and OPERATOR_WEBHOOK_URL (outside one)")
	case c.Service != "" && c.PodName == "":
		return errors.New("OPERATOR_WEBHOOK_SERVICE needs OPERATOR_POD_NAME, to route the Service to the leader")
	case c.Service != "":
		return nil
	}
	if u, err := url.Parse(c.URL); err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return errors.New("OPERATOR_WEBHOOK_URL must look like https://host:9443, with no user, query or fragment")
	}
	return nil
}

func (c Config) withDefaults() Config {
	c.Configuration = cmp.Or(c.Configuration, DefaultConfiguration)
	c.ReservationTTL = cmp.Or(c.ReservationTTL, defaultReservationTTL)
	c.CertificateTTL = cmp.Or(c.CertificateTTL, defaultCertificateTTL)
	c.RepairInterval = cmp.Or(c.RepairInterval, defaultRepairInterval)
	if c.Fence == nil {
		c.Fence = func(context.Context) error { return nil }
	}
	return c
}

package operator

import (
	"fmt"
	"log/slog"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/admission"
	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/operator/internal/snapshot"
	"github.com/appbahn/tunnel/operator/tunnel"
)

// AppOptions configure the App controller. The zero value runs it with no webhook.
type AppOptions struct {
	Webhook WebhookOptions
}

// WebhookOptions configure the webhook that holds Apps to the platform's
// quota and access rules. The operator makes and renews its certificate.
type WebhookOptions struct {
	// Listen is an address such as :9443. Empty turns the webhook off.
	Listen string
	// Service leads the API server to the webhook in a pod. It selects the
	// leader by a label, which the operator puts on the pod named PodName.
	Service, PodName string
	// URL, as https://host:port, takes the place of Service outside a pod.
	URL string
	// Configuration names the ValidatingWebhookConfiguration, which must
	// exist. Empty means appbahn-operator.
	Configuration string
}

// newSnapshotStore also adds Apps to the Manager's scheme.
func newSnapshotStore(mgr manager.Manager, namespace string, logger *slog.Logger) (*snapshot.Store, error) {
	if err := appv1.AddToScheme(mgr.GetScheme()); err != nil {
		return nil, err
	}
	uncached, err := client.New(mgr.GetConfig(), client.Options{HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper()})
	if err != nil {
		return nil, fmt.Errorf("make the client for snapshots: %w", err)
	}
	return snapshot.NewStore(uncached, namespace, logger), nil
}

// addWithWebhook adds the tunnel's client to mgr, and the webhook if that is on.
// The webhook stays up until the client has finished the applies that need it.
func (o Options) addWithWebhook(mgr manager.Manager, tunnelClient *tunnel.Client, snapshots *snapshot.Store, rules *scope.Rules) error {
	w := o.Apps.Webhook
	if w.Listen == "" {
		return mgr.Add(tunnelClient)
	}
	webhook, err := admission.New(mgr, admission.Config{
		Endpoint: admission.Endpoint{
			Listen: w.Listen, Service: w.Service, Namespace: o.Namespace, PodName: w.PodName, URL: w.URL, Configuration: w.Configuration,
		},
		Policy: snapshots.QuotaRBAC, Allowed: rules.AllowsNamespace, Audit: tunnelClient,
		Fence: o.Lease.Check, Names: o.SettingNames, Logger: o.Tunnel.Logger,
	})
	if err != nil {
		return err
	}
	return mgr.Add(webhook.Around(tunnelClient))
}

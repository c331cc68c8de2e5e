package operator_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/appbahn/tunnel/operator"
	"github.com/appbahn/tunnel/operator/tunnel"
)

func TestAWrongOptionIsNamedByItsField(t *testing.T) {
	for field, spoil := range map[string]func(*operator.Options){
		"Options.Namespace":         func(o *operator.Options) { o.Namespace = "" },
		"Options.CommandTimeout":    func(o *operator.Options) { o.CommandTimeout = -time.Second },
		"Options.AllowedKinds":      func(o *operator.Options) { o.AllowedKinds = []string{"apps/v1/Deployment"} },
		"Options.AllowedNamespaces": func(o *operator.Options) { o.AllowedNamespaces = []string{"Shop"} },
		"Options.DeniedNamespaces":  func(o *operator.Options) { o.DeniedNamespaces = []string{"Shop"} },
		"WebhookOptions.Listen": func(o *operator.Options) {
			o.Apps = &operator.AppOptions{Webhook: operator.WebhookOptions{Listen: "9443"}}
		},
	} {
		mgr, err := manager.New(cluster.Config, manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
		require.NoError(t, err)
		options := operator.Options{Tunnel: tunnel.Config{PlatformURL: "https://platform.example"}, Namespace: "acme-system"}
		spoil(&options)
		_, err = operator.Add(t.Context(), mgr, options)
		require.ErrorContains(t, err, field)
		require.NotContains(t, err.Error(), "OPERATOR_")
	}
}

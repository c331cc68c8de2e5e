// Package statusevent tells the platform why an App is or is not ready: the
// changes of its conditions, and Kubernetes' warnings about it and what it owns.
package statusevent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

// Config has no optional fields.
type Config struct {
	// Allowed picks the namespaces that the platform may hear about.
	Allowed func(namespace string) bool
	// Report must not block.
	Report func(protocol.StatusEvent)
	Logger *slog.Logger
}

// Add makes mgr report while it leads.
func Add(mgr manager.Manager, config Config) error {
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("make a client for events: %w", err)
	}
	warnings := &warnings{
		Config: config, events: core.Events(""), apps: mgr.GetCache(), live: mgr.GetAPIReader(), reported: lru.New(rememberedWarnings),
	}
	conditions := func(ctx context.Context) error { return watchConditions(ctx, mgr.GetCache(), config) }
	return errors.Join(mgr.Add(manager.RunnableFunc(conditions)), mgr.Add(manager.RunnableFunc(warnings.run)))
}

func refOf(app *appv1.App) protocol.ObjectRef {
	return protocol.ObjectRef{
		APIVersion: appv1.GroupVersion.String(), Kind: appv1.Kind, Namespace: app.Namespace, Name: app.Name, UID: string(app.UID),
	}
}

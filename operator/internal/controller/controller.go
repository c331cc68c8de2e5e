// Package controller runs each App as a Deployment, a Service and, when it is
// exposed, an Ingress.
package controller

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/snapshot"
)

const workers = 4

// Config has no optional fields.
type Config struct {
	Snapshots *snapshot.Store
	// Allowed picks the namespaces whose Apps are this operator's to run.
	Allowed func(namespace string) bool
}

// Add makes mgr reconcile Apps while it leads.
func Add(mgr manager.Manager, config Config) error {
	children, err := newChildCache(mgr)
	if err != nil {
		return fmt.Errorf("cache what Apps own: %w", err)
	}
	if err := mgr.Add(children); err != nil {
		return err
	}
	r := &reconciler{Config: config, apps: mgr.GetCache(), children: children, live: mgr.GetAPIReader(), writer: mgr.GetClient()}
	controller := builder.ControllerManagedBy(mgr).For(&appv1.App{}).
		WithOptions(runtimecontroller.Options{MaxConcurrentReconciles: workers, SkipNameValidation: new(true)}).
		WatchesRawSource(source.Func(r.watchAdminConfig))
	for _, kind := range []client.Object{&appsv1.Deployment{}, &corev1.Service{}, &networkingv1.Ingress{}, &corev1.Pod{}} {
		controller.WatchesRawSource(source.Kind(children, kind, handler.EnqueueRequestsFromMapFunc(labelledApp)))
	}
	return controller.Complete(r)
}

// newChildCache is apart from the manager's cache, whose filters are its owner's choice.
func newChildCache(mgr manager.Manager) (cache.Cache, error) {
	ofAnApp, err := labels.Parse(appv1.AppLabel)
	if err != nil {
		return nil, err
	}
	return cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(),
		DefaultLabelSelector: ofAnApp,
		DefaultTransform: func(object any) (any, error) {
			if pod, ok := object.(*corev1.Pod); ok {
				return slimPod(pod), nil
			}
			return cache.TransformStripManagedFields()(object)
		},
	})
}

func labelledApp(_ context.Context, child client.Object) []reconcile.Request {
	key := client.ObjectKey{Namespace: child.GetNamespace(), Name: child.GetLabels()[appv1.AppLabel]}
	return []reconcile.Request{{NamespacedName: key}}
}

// watchAdminConfig queues every exposed App after each new admin config.
func (r *reconciler) watchAdminConfig(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-r.Snapshots.AdminConfigChanged():
			}
			var apps appv1.AppList
			// The cache fails only when it stops, or before it starts, and then every App is queued anyway.
			_ = r.apps.List(ctx, &apps, client.UnsafeDisableDeepCopy)
			for _, app := range apps.Items {
				if app.Spec.Expose {
					queue.Add(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&app)})
				}
			}
		}
	}()
	return nil
}

// Package controller runs each App as a Deployment, a Service and, when it is
// exposed, an Ingress.
package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimecontroller "sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

const workers = 4

// AdminConfigs gives the admin config in force, which Ingresses follow.
type AdminConfigs interface {
	// AdminConfig returns nil while the cluster has none.
	AdminConfig(context.Context) (*protocol.AdminConfig, error)
	// AdminConfigChanged is signalled after each new one.
	AdminConfigChanged() <-chan event.GenericEvent
}

// Add makes mgr reconcile the Apps in the allowed namespaces while it leads.
func Add(mgr manager.Manager, configs AdminConfigs, allowed func(namespace string) bool) error {
	children, err := newChildCache(mgr)
	if err != nil {
		return fmt.Errorf("cache what Apps own: %w", err)
	}
	if err := mgr.Add(children); err != nil {
		return err
	}
	r := &reconciler{configs: configs, allowed: allowed, apps: mgr.GetCache(), children: children, live: mgr.GetAPIReader(), writer: mgr.GetClient()}
	controller := builder.ControllerManagedBy(mgr).For(&appv1.App{}).
		WithOptions(runtimecontroller.Options{MaxConcurrentReconciles: workers, SkipNameValidation: new(true)}).
		WatchesRawSource(source.Channel(configs.AdminConfigChanged(), handler.EnqueueRequestsFromMapFunc(r.exposedApps)))
	for _, kind := range []client.Object{&appsv1.Deployment{}, &corev1.Service{}, &networkingv1.Ingress{}, &corev1.Pod{}} {
		controller.WatchesRawSource(source.Kind(children, kind, handler.EnqueueRequestsFromMapFunc(labelledApp)))
	}
	return controller.Complete(r)
}

// newChildCache returns a cache of what carries an App's label. It is apart from
// the manager's, whose filters are the embedding program's choice.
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
				return trimPod(pod), nil
			}
			return cache.TransformStripManagedFields()(object)
		},
	})
}

// labelledApp maps a child or a pod to the App that its label names.
func labelledApp(_ context.Context, child client.Object) []reconcile.Request {
	key := client.ObjectKey{Namespace: child.GetNamespace(), Name: child.GetLabels()[appv1.AppLabel]}
	return []reconcile.Request{{NamespacedName: key}}
}

// exposedApps maps a new admin config to the Apps whose Ingresses follow it.
func (r *reconciler) exposedApps(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
	var apps appv1.AppList
	// The cache fails only when it stops, or before it starts, and then every App is queued anyway.
	_ = r.apps.List(ctx, &apps, client.UnsafeDisableDeepCopy)
	for _, app := range apps.Items {
		if app.Spec.Expose {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&app)})
		}
	}
	return requests
}

const (
	// stalledRetry polls for what none of the watches shows, such as the removal
	// of somebody else's object or a new RBAC rule.
	stalledRetry = 10 * time.Second
	// staleRetry gives the cache time to catch up after a write lost a race.
	staleRetry = 200 * time.Millisecond
)

// reconciler makes each App's children and status follow its spec.
type reconciler struct {
	configs AdminConfigs
	allowed func(namespace string) bool
	// apps and children read from caches, and live from the API server.
	apps, children, live client.Reader
	writer               client.Client
}

// Reconcile handles one App, and says when to look at it again.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if !r.allowed(request.Namespace) {
		return reconcile.Result{}, nil
	}
	var app appv1.App
	if err := r.apps.Get(ctx, request.NamespacedName, &app); err != nil || app.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	err := r.reconcileApp(ctx, &app)
	switch {
	case err == nil, apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return reconcile.Result{}, nil
	case isStaleRead(err):
		return reconcile.Result{RequeueAfter: staleRetry}, nil
	case stateOfError(err).condition == appv1.ConditionStalled, errors.Is(err, errLeftover):
		return reconcile.Result{RequeueAfter: stalledRetry}, nil
	}
	return reconcile.Result{}, err
}

// reconcileApp writes the App's children, and then its status.
func (r *reconciler) reconcileApp(ctx context.Context, app *appv1.App) error {
	status := app.Status.DeepCopy()
	state, err := r.reconcileChildren(ctx, app, status)
	if isStaleRead(err) {
		return err
	}
	if err != nil {
		state = stateOfError(err)
		// Whatever else is wrong, an App that is to be hidden must not stay public.
		if !app.Spec.Expose && r.removeIngress(ctx, app) == nil {
			status.URL = ""
		}
	}
	state.record(status, app.Generation)
	status.Selector = appv1.AppLabel + "=" + app.Name
	if equality.Semantic.DeepEqual(*status, app.Status) {
		return err
	}
	app.Status = *status
	if statusErr := r.writer.Status().Update(ctx, app); client.IgnoreNotFound(statusErr) != nil {
		return fmt.Errorf("write the status: %w", statusErr)
	}
	return err
}

// reconcileChildren writes the App's children, and notes in status what they show.
func (r *reconciler) reconcileChildren(ctx context.Context, app *appv1.App, status *appv1.AppStatus) (appState, error) {
	deployment, err := createOrUpdate(ctx, r, app, func(d *appsv1.Deployment) { mutateDeployment(d, app) })
	if err != nil {
		return appState{}, err
	}
	status.Replicas, status.AvailableReplicas = deployment.Status.Replicas, deployment.Status.AvailableReplicas

	_, serviceErr := createOrUpdate(ctx, r, app, func(s *corev1.Service) { mutateService(s, app) })
	// An Ingress must not publish somebody else's Service.
	if errors.Is(serviceErr, errNotOwned) {
		status.URL = ""
		if err := r.removeIngress(ctx, app); err != nil {
			return appState{}, err
		}
	}
	if serviceErr != nil {
		return appState{}, serviceErr
	}
	if err := r.reconcileIngress(ctx, app, status); err != nil {
		return appState{}, err
	}
	return r.stateOfRollout(ctx, app, deployment, status)
}

// isStaleRead reports a write that failed because the cache was behind.
func isStaleRead(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

// Package statusevent tells the platform why an App or a managed object is or is
// not ready: an App's conditions, how a Job ended, what fails in a workload's
// pods, and Kubernetes' warnings about each and what it owns.
package statusevent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

// Config is what the reports work with. It has no optional fields.
type Config struct {
	// Allowed picks the namespaces that the platform may hear about.
	Allowed func(namespace string) bool
	// AllowsKind spares the watch on pods where no workload can be managed.
	AllowsKind func(schema.GroupKind) bool
	// LastSeen returns a managed object's metadata, and zero for any other object.
	LastSeen func(protocol.ObjectRef) metav1.ObjectMeta
	// Listed is closed once LastSeen knows what is managed.
	Listed <-chan struct{}
	// Report must not block.
	Report func(protocol.StatusEvent)
	Logger *slog.Logger
}

// Add makes mgr report while it leads.
func Add(mgr manager.Manager, config Config) error {
	restConfig := rest.CopyConfig(mgr.GetConfig())
	restConfig.ContentType = runtime.ContentTypeProtobuf
	core, err := corev1client.NewForConfigAndClient(restConfig, mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("make a client for events and pods: %w", err)
	}
	w := &warnings{
		allowed: config.Allowed, report: config.Report, apps: mgr.GetCache(), live: mgr.GetAPIReader(), reported: lru.New(rememberedWarnings),
		owners: &owners{lastSeen: config.LastSeen, live: mgr.GetAPIReader(), controllers: lru.New(rememberedOwners)},
	}
	conditions := manager.RunnableFunc(func(ctx context.Context) error {
		return watchConditions(ctx, mgr.GetCache(), config.Allowed, config.Report)
	})
	events := source[*corev1.Event]{name: "events", fieldSelector: "type=Warning", watch: core.Events("").Watch, handle: w.handleEvent}
	pods := source[*corev1.Pod]{name: "pods", fieldSelector: "status.phase!=Succeeded", watch: core.Pods("").Watch, handle: w.handlePod}
	err = errors.Join(mgr.Add(conditions), mgr.Add(events.runnable(config.Listed, config.Logger)))
	if slices.ContainsFunc(workloadKinds, func(kind schema.GroupVersionKind) bool { return config.AllowsKind(kind.GroupKind()) }) {
		err = errors.Join(err, mgr.Add(pods.runnable(config.Listed, config.Logger)))
	}
	return err
}

func refOf(app *appv1.App) protocol.ObjectRef {
	return protocol.ObjectRef{
		APIVersion: appv1.GroupVersion.String(), Kind: appv1.Kind, Namespace: app.Namespace, Name: app.Name, UID: string(app.UID),
	}
}

const (
	rewatchAfter = 5 * time.Second
	// watchSeconds bounds how long a connection that died silently goes unnoticed.
	watchSeconds = 30 * 60
)

// source hands each object that one watch shows to a function. It has no informer,
// which would keep every event and pod of the cluster in memory. Each new watch
// replays what is stored, so nothing is missed.
type source[T client.Object] struct {
	name, fieldSelector string
	watch               func(context.Context, metav1.ListOptions) (watch.Interface, error)
	handle              func(context.Context, T) error
}

// runnable watches until the manager stops. It begins once the mirror knows what is managed.
func (s source[T]) runnable(listed <-chan struct{}, logger *slog.Logger) manager.RunnableFunc {
	return func(ctx context.Context) error {
		select {
		case <-listed:
		case <-ctx.Done():
		}
		wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
			if err := s.watchOnce(ctx, logger); err != nil && ctx.Err() == nil {
				logger.Warn("cannot watch for warnings", "resource", s.name, "error", err)
			}
		}, rewatchAfter, 1, false)
		return nil
	}
}

// watchOnce runs one watch until it ends.
func (s source[T]) watchOnce(ctx context.Context, logger *slog.Logger) error {
	ctx, cancel := context.WithTimeout(ctx, watchSeconds*time.Second+time.Minute)
	defer cancel()
	// Version 0 starts from what the API server has cached. With none it waits
	// for that cache to catch up, which fails where the kind rarely changes.
	stream, err := s.watch(ctx, metav1.ListOptions{ResourceVersion: "0", FieldSelector: s.fieldSelector, TimeoutSeconds: new(int64(watchSeconds))})
	if err != nil {
		return err
	}
	defer stream.Stop()
	for change := range stream.ResultChan() {
		if change.Type == watch.Error {
			return apierrors.FromObject(change.Object)
		}
		object, ok := change.Object.(T)
		if !ok || change.Type == watch.Deleted {
			continue
		}
		if err := s.handle(ctx, object); err != nil && ctx.Err() == nil {
			logger.Warn("cannot tell what a warning is about", "resource", s.name, "namespace", object.GetNamespace(), "name", object.GetName(), "error", err)
		}
	}
	return nil
}

// watchConditions reports each change of an App's conditions.
func watchConditions(ctx context.Context, informers cache.Informers, allowed func(string) bool, report func(protocol.StatusEvent)) error {
	informer, err := informers.GetInformer(ctx, &appv1.App{}, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watch Apps: %w", err)
	}
	compare := func(before summary, app *appv1.App) {
		if now := summarize(app); now.differsFrom(before) && allowed(app.Namespace) {
			report(now.event(app))
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, atStart bool) {
			// The last leader may have died before it told of a problem.
			if app := object.(*appv1.App); !atStart || summarize(app).warning {
				compare(summary{}, app)
			}
		},
		UpdateFunc: func(before, after any) { compare(summarize(before.(*appv1.App)), after.(*appv1.App)) },
	})
	return err
}

// summary stands for all three conditions, which change together.
type summary struct {
	reason, message  string
	warning, stalled bool
}

func summarize(app *appv1.App) summary {
	conditions := app.Status.Conditions
	ready := meta.FindStatusCondition(conditions, appv1.ConditionReady)
	if ready == nil {
		return summary{}
	}
	return summary{
		reason:  ready.Reason,
		message: ready.Message,
		warning: !meta.IsStatusConditionTrue(conditions, appv1.ConditionReady) && ready.Reason != appv1.ReasonProgressing,
		stalled: meta.IsStatusConditionTrue(conditions, appv1.ConditionStalled),
	}
}

// differsFrom reports a change that is worth an event. A rollout counts once, and
// not for each pod that comes up.
func (s summary) differsFrom(before summary) bool {
	if s.reason == appv1.ReasonProgressing {
		return before.reason != s.reason
	}
	return s.reason != "" && s != before
}

// event returns the summary as an event. It has no time, so that the client dates
// it by the platform's clock.
func (s summary) event(app *appv1.App) protocol.StatusEvent {
	event := protocol.StatusEvent{Object: refOf(app), Severity: protocol.SeverityNormal, Reason: s.reason, Message: s.message}
	if s.warning {
		event.Severity = protocol.SeverityWarning
	}
	if s.stalled {
		event.Message = "stalled: " + s.message
	}
	return event
}

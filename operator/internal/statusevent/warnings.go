package statusevent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/protocol"
)

const (
	rememberedWarnings = 4096
	// repeatAfter lets the platform see that a problem lasts.
	repeatAfter  = 5 * time.Minute
	rewatchAfter = 5 * time.Second
	// watchSeconds bounds how long a connection that died silently goes unnoticed.
	watchSeconds = 30 * 60
)

// warnings watches with no informer, which would keep every event of the
// cluster in memory. Each new watch replays the stored events, so none is missed.
type warnings struct {
	Config
	events   corev1client.EventInterface
	apps     client.Reader
	live     client.Reader
	reported *lru.Cache
}

func (w *warnings) run(ctx context.Context) error {
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		if err := w.watch(ctx); err != nil && ctx.Err() == nil {
			w.Logger.Warn("cannot watch Kubernetes events", "error", err)
		}
	}, rewatchAfter, 1, false)
	return nil
}

func (w *warnings) watch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, watchSeconds*time.Second+time.Minute)
	defer cancel()
	stream, err := w.events.Watch(ctx, metav1.ListOptions{
		FieldSelector: "type=" + corev1.EventTypeWarning, TimeoutSeconds: new(int64(watchSeconds)),
	})
	if err != nil {
		return err
	}
	defer stream.Stop()
	for change := range stream.ResultChan() {
		if change.Type == watch.Error {
			return apierrors.FromObject(change.Object)
		}
		event, ok := change.Object.(*corev1.Event)
		if !ok || change.Type == watch.Deleted {
			continue
		}
		if err := w.consider(ctx, event); err != nil && ctx.Err() == nil {
			w.Logger.Warn("cannot tell which App a warning is about", "namespace", event.Namespace, "event", event.Name, "error", err)
		}
	}
	return nil
}

func (w *warnings) consider(ctx context.Context, event *corev1.Event) error {
	// Whoever may write events in one namespace must not speak for another.
	if event.Namespace != event.InvolvedObject.Namespace || !w.Allowed(event.Namespace) {
		return nil
	}
	app, err := w.appOf(ctx, event.InvolvedObject)
	if app == nil {
		return err
	}
	report := protocol.StatusEvent{
		Object: refOf(app), Severity: protocol.SeverityWarning, Reason: event.Reason, Message: messageOf(event, app), Time: lastSeen(event),
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%s %q %q", app.UID, report.Reason, report.Message))
	if last, known := w.reported.Get(key); known && report.Time.Sub(last.(time.Time)) < repeatAfter {
		return nil
	}
	w.reported.Add(key, report.Time)
	w.Report(report)
	return nil
}

// lastSeen covers both of Kubernetes' event APIs, which fill different fields.
func lastSeen(event *corev1.Event) time.Time {
	times := []time.Time{event.CreationTimestamp.Time, event.LastTimestamp.Time, event.EventTime.Time}
	if event.Series != nil {
		times = append(times, event.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

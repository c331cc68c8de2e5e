package statusevent

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

func watchConditions(ctx context.Context, informers cache.Informers, config Config) error {
	informer, err := informers.GetInformer(ctx, &appv1.App{}, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watch Apps: %w", err)
	}
	report := func(before summary, app *appv1.App) {
		if now := summarize(app); now.isNewsAfter(before) && config.Allowed(app.Namespace) {
			config.Report(now.event(app))
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, atStart bool) {
			// The last leader may have died before it told of a problem.
			if app := object.(*appv1.App); !atStart || summarize(app).warning {
				report(summary{}, app)
			}
		},
		UpdateFunc: func(before, after any) { report(summarize(before.(*appv1.App)), after.(*appv1.App)) },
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

// isNewsAfter counts a rollout once, and not for each pod that comes up.
func (s summary) isNewsAfter(before summary) bool {
	if s.reason == appv1.ReasonProgressing {
		return before.reason != s.reason
	}
	return s.reason != "" && s != before
}

// event has no time, so that the client dates it by the platform's clock.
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

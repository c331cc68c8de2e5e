package admission

import (
	"context"
	"fmt"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
)

// listTimeout is short because the namespace's other writes wait for the list.
const listTimeout = 10 * time.Second

func holdingOf(app *appv1.App) holding {
	return holding{uid: app.UID, version: app.ResourceVersion, amounts: amountsOf(app.Spec)}
}

// listHoldings reads past every cache.
func (w *Webhook) listHoldings(ctx context.Context, namespace string) (holdings, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var list appv1.AppList
	if err := w.live.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list the namespace's Apps: %w", err)
	}
	fresh := make(holdings, len(list.Items))
	for _, app := range list.Items {
		fresh[app.Name] = holdingOf(&app)
	}
	return fresh, nil
}

// follow feeds the ledger from the manager's watch on Apps.
func follow(ctx context.Context, informers cache.Informers, l *ledger) error {
	informer, err := informers.GetInformer(ctx, &appv1.App{}, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watch Apps: %w", err)
	}
	observe := func(object any) {
		app := object.(*appv1.App)
		a, done := l.open(app.Namespace)
		defer done()
		a.observe(app.Name, holdingOf(app))
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    observe,
		UpdateFunc: func(_, object any) { observe(object) },
		DeleteFunc: func(object any) {
			if missed, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			if app, ok := object.(*appv1.App); ok {
				a, done := l.open(app.Namespace)
				defer done()
				a.forget(app.Name, app.UID)
			}
		},
	})
	return err
}

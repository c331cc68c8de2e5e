package controller

import (
	"context"
	"errors"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

// classAnnotation tells a class from the admin config apart from the cluster's default.
const classAnnotation = "tunnel.appbahn.eu/ingress-class"

// reconcileIngress writes or removes the App's Ingress, and sets the URL in status.
func (r *reconciler) reconcileIngress(ctx context.Context, app *appv1.App, status *appv1.AppStatus) error {
	config, err := r.configs.AdminConfig(ctx)
	switch {
	case err != nil:
		return err
	case app.Spec.Expose && config == nil:
		// Losing the stored snapshot must not take every site offline.
		return nil
	case !app.Spec.Expose || config.BaseDomain == "":
		status.URL = ""
		return r.removeIngress(ctx, app)
	}
	ingress, err := createOrUpdate(ctx, r, app, func(i *networkingv1.Ingress) { mutateIngress(i, app, *config) })
	if errors.As(err, new(notOwnedError)) {
		status.URL = ""
	}
	if err != nil {
		return err
	}
	status.URL = "http://" + host(app, *config)
	if config.IngressClassName == "" && ingress.Annotations[classAnnotation] != "" {
		// Kubernetes fills in its default class only on creation, which the deletion sets off.
		return r.deleteIngress(ctx, ingress)
	}
	return nil
}

// host returns the App's public name. It is unique
// because neither name can hold a dot. With a hyphen between
// them, a-b in namespace c would collide with a in namespace b-c.
func host(app *appv1.App, config protocol.AdminConfig) string {
	return app.Name + "." + app.Namespace + "." + config.BaseDomain
}

func mutateIngress(ingress *networkingv1.Ingress, app *appv1.App, config protocol.AdminConfig) {
	class := ingress.Spec.IngressClassName
	if config.IngressClassName != "" {
		class = new(config.IngressClassName)
		metav1.SetMetaDataAnnotation(&ingress.ObjectMeta, classAnnotation, *class)
	}
	everything := networkingv1.HTTPIngressPath{
		Path:     "/",
		PathType: new(networkingv1.PathTypePrefix),
		Backend: networkingv1.IngressBackend{
			Service: &networkingv1.IngressServiceBackend{Name: app.Name, Port: networkingv1.ServiceBackendPort{Name: portName}},
		},
	}
	ingress.Spec = networkingv1.IngressSpec{
		IngressClassName: class,
		Rules: []networkingv1.IngressRule{{
			Host: host(app, config),
			IngressRuleValue: networkingv1.IngressRuleValue{
				HTTP: &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{everything}},
			},
		}},
	}
}

// removeIngress deletes the Ingress of the App's name, if it is the App's.
func (r *reconciler) removeIngress(ctx context.Context, app *appv1.App) error {
	var ingress networkingv1.Ingress
	if err := r.children.Get(ctx, client.ObjectKeyFromObject(app), &ingress); err != nil || !belongsTo(&ingress, app) {
		return client.IgnoreNotFound(err)
	}
	return r.deleteIngress(ctx, &ingress)
}

func (r *reconciler) deleteIngress(ctx context.Context, ingress *networkingv1.Ingress) error {
	if err := r.writer.Delete(ctx, ingress, client.Preconditions{UID: &ingress.UID}); client.IgnoreNotFound(err) != nil {
		return writeError{"Ingress", err}
	}
	return nil
}

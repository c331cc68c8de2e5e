package admission

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// LeaderLabel is "true" on the leading pod. Routing by readiness instead would
// stall a rolling update, whose new pod cannot lead until the old one is gone.
const LeaderLabel = "tunnel.appbahn.eu/leader"

const (
	webhookName = "apps.tunnel.appbahn.eu"
	firstRetry  = 250 * time.Millisecond
)

// route is how the API server finds this process and comes to trust it.
type route struct {
	*Webhook
	// url is empty when a Service leads here.
	url          string
	certificates *certificates
}

func newRoute(w *Webhook, listening net.Addr) *route {
	r := &route{Webhook: w}
	host := w.config.Service + "." + w.config.Namespace + ".svc"
	if u, err := url.Parse(w.config.URL); err == nil && u.Host != "" {
		host = u.Hostname()
		if _, port, err := net.SplitHostPort(listening.String()); err == nil && u.Port() == "0" {
			u.Host = net.JoinHostPort(host, port)
		}
		r.url = u.String()
	}
	r.certificates = &certificates{host: host, ttl: w.config.CertificateTTL}
	return r
}

// maintainUntilDone also repairs what a new install of the manifests undoes.
func (r *route) maintainUntilDone(ctx context.Context) {
	retry, serving := firstRetry, false
	for {
		pause := r.config.RepairInterval
		err := r.maintain(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			r.config.Logger.Warn("cannot route the webhook here, so writes of Apps may fail", "error", err)
			pause, retry = min(retry, pause), min(2*retry, pause)
		case !serving:
			r.config.Logger.Info("the webhook is serving", "configuration", r.config.Configuration)
			retry = firstRetry
		}
		serving = err == nil
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (r *route) maintain(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := r.config.Fence(ctx); err != nil {
		return err
	}
	return errors.Join(r.certificates.renew(time.Now(), func(bundle []byte) error { return r.publish(ctx, bundle) }), r.takeLabel(ctx))
}

func (r *route) publish(ctx context.Context, bundle []byte) error {
	var configuration registrationv1.ValidatingWebhookConfiguration
	if err := r.live.Get(ctx, client.ObjectKey{Name: r.config.Configuration}, &configuration); err != nil {
		return fmt.Errorf("read the webhook's configuration, which comes with the manifests: %w", err)
	}
	for i, webhook := range configuration.Webhooks {
		if webhook.Name != webhookName {
			continue
		}
		want := r.clientConfig(webhook.ClientConfig, bundle)
		if equality.Semantic.DeepEqual(want, webhook.ClientConfig) {
			return nil
		}
		configuration.Webhooks[i].ClientConfig = want
		if err := r.client.Update(ctx, &configuration); err != nil {
			return fmt.Errorf("publish the webhook's certificate: %w", err)
		}
		return nil
	}
	return fmt.Errorf("ValidatingWebhookConfiguration %s has no webhook %s", configuration.Name, webhookName)
}

func (r *route) clientConfig(present registrationv1.WebhookClientConfig, bundle []byte) registrationv1.WebhookClientConfig {
	if r.url != "" {
		return registrationv1.WebhookClientConfig{URL: &r.url, CABundle: bundle}
	}
	var service registrationv1.ServiceReference
	if present.Service != nil {
		service = *present.Service
	}
	service.Namespace, service.Name = r.config.Namespace, r.config.Service
	return registrationv1.WebhookClientConfig{Service: &service, CABundle: bundle}
}

// takeLabel also takes it off a leader that crashed and could not do so itself.
func (r *route) takeLabel(ctx context.Context) error {
	if r.url != "" {
		return nil
	}
	var pods metav1.PartialObjectMetadataList
	pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	if err := r.live.List(ctx, &pods, client.InNamespace(r.config.Namespace), client.MatchingLabels{LeaderLabel: "true"}); err != nil {
		return fmt.Errorf("find the pods labelled as leader: %w", err)
	}
	labelled := false
	for _, pod := range pods.Items {
		if pod.Name == r.config.PodName {
			labelled = true
		} else if err := r.label(ctx, pod.Name, "null"); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if labelled {
		return nil
	}
	return r.label(ctx, r.config.PodName, `"true"`)
}

func (r *route) withdraw(ctx context.Context) {
	if r.url != "" {
		return
	}
	if err := r.label(ctx, r.config.PodName, "null"); client.IgnoreNotFound(err) != nil {
		r.config.Logger.Warn("leaving the leader label for the next leader to remove", "error", err)
	}
}

func (r *route) label(ctx context.Context, name, jsonValue string) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.config.Namespace, Name: name}}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, LeaderLabel, jsonValue)
	if err := r.client.Patch(ctx, pod, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return fmt.Errorf("label pod %s: %w", name, err)
	}
	return nil
}

package admission

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"sync/atomic"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// LeaderLabel is "true" on the leading pod, for the Service to select. Routing by
// readiness instead would stall a rolling update, whose new pod cannot lead until
// the old one is gone.
const LeaderLabel = "tunnel.appbahn.eu/leader"

const (
	webhookName = "apps.tunnel.appbahn.eu"
	firstRetry  = 250 * time.Millisecond
)

// route keeps in order how the API server finds this process and comes to trust
// it: the webhook's configuration, its certificate, and the leader's label.
type route struct {
	endpoint     Endpoint
	certificates *certificates
	interval     time.Duration
	fence        func(context.Context) error
	writer       client.Writer
	live         client.Reader
	logger       *slog.Logger
}

// maintainUntilDone checks the route at each interval, and sooner after a
// failure. That also repairs what a new install of the manifests undoes.
func (r *route) maintainUntilDone(ctx context.Context) {
	initial := wait.Backoff{Duration: min(firstRetry, r.interval), Factor: 2, Cap: r.interval, Steps: math.MaxInt}
	backoff, serving := initial, false
	for {
		pause := r.interval
		err := r.maintain(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			r.logger.Warn("cannot route the webhook here, so writes of Apps may fail", "error", err)
			pause = backoff.Step()
		case !serving:
			r.logger.Info("the webhook is serving", "configuration", r.endpoint.Configuration)
			backoff = initial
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
	if err := r.fence(ctx); err != nil {
		return err
	}
	return errors.Join(r.certificates.renew(time.Now(), func(bundle []byte) error { return r.publish(ctx, bundle) }), r.takeLabel(ctx))
}

// publish writes the address and the certificates to trust into the webhook's configuration.
func (r *route) publish(ctx context.Context, bundle []byte) error {
	var configuration registrationv1.ValidatingWebhookConfiguration
	if err := r.live.Get(ctx, client.ObjectKey{Name: r.endpoint.Configuration}, &configuration); err != nil {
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
		if err := r.writer.Update(ctx, &configuration); err != nil {
			return fmt.Errorf("publish the webhook's certificate: %w", err)
		}
		return nil
	}
	return fmt.Errorf("ValidatingWebhookConfiguration %s has no webhook %s", configuration.Name, webhookName)
}

func (r *route) clientConfig(present registrationv1.WebhookClientConfig, bundle []byte) registrationv1.WebhookClientConfig {
	if r.endpoint.URL != "" {
		return registrationv1.WebhookClientConfig{URL: &r.endpoint.URL, CABundle: bundle}
	}
	var service registrationv1.ServiceReference
	if present.Service != nil {
		service = *present.Service
	}
	service.Namespace, service.Name = r.endpoint.Namespace, r.endpoint.Service
	return registrationv1.WebhookClientConfig{Service: &service, CABundle: bundle}
}

// takeLabel labels this pod as the leader, and takes the label off a leader that
// crashed and could not do so itself.
func (r *route) takeLabel(ctx context.Context) error {
	if r.endpoint.URL != "" {
		return nil
	}
	var pods metav1.PartialObjectMetadataList
	pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	if err := r.live.List(ctx, &pods, client.InNamespace(r.endpoint.Namespace), client.MatchingLabels{LeaderLabel: "true"}); err != nil {
		return fmt.Errorf("find the pods labelled as leader: %w", err)
	}
	labelled := false
	for _, pod := range pods.Items {
		if pod.Name == r.endpoint.PodName {
			labelled = true
		} else if err := r.label(ctx, pod.Name, "null"); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if labelled {
		return nil
	}
	return r.label(ctx, r.endpoint.PodName, `"true"`)
}

// withdraw takes the leader's label off this pod.
func (r *route) withdraw(ctx context.Context) {
	if r.endpoint.URL != "" {
		return
	}
	if err := r.label(ctx, r.endpoint.PodName, "null"); client.IgnoreNotFound(err) != nil {
		r.logger.Warn("leaving the leader label for the next leader to remove", "error", err)
	}
}

// label sets the leader's label on a pod, or removes it for the value null.
func (r *route) label(ctx context.Context, name, jsonValue string) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.endpoint.Namespace, Name: name}}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, LeaderLabel, jsonValue)
	if err := r.writer.Patch(ctx, pod, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return fmt.Errorf("label pod %s: %w", name, err)
	}
	return nil
}

// clockSkew is how far behind ours the API server's clock may be.
const clockSkew = 24 * time.Hour

// certificates are self-signed, and each leader makes its own. The key never
// leaves the process, so there is no Secret to guard or to share.
type certificates struct {
	host    string
	ttl     time.Duration
	current atomic.Pointer[tls.Certificate]
	// next is served one round after it was published, when every API server trusts it.
	next          *tls.Certificate
	nextPublished bool
}

// serving returns the certificate for a handshake.
func (c *certificates) serving(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if current := c.current.Load(); current != nil {
		return current, nil
	}
	return nil, errors.New("the certificate is not made yet")
}

// renew takes one step towards a fresh certificate, and publishes those to be trusted.
func (c *certificates) renew(now time.Time, publish func(bundle []byte) error) error {
	if c.nextPublished {
		c.current.Store(c.next)
		c.next, c.nextPublished = nil, false
		// Handshakes with the old one may be under way: the next round withdraws it.
		return nil
	}
	if current := c.current.Load(); current == nil || c.next == nil && current.Leaf.NotAfter.Sub(now) < c.ttl/2 {
		fresh, err := selfSign(c.host, now.Add(-clockSkew), now.Add(c.ttl))
		if err != nil {
			return fmt.Errorf("make the webhook's certificate: %w", err)
		}
		if !c.current.CompareAndSwap(nil, fresh) {
			c.next = fresh
		}
	}
	var bundle []byte
	for _, trusted := range []*tls.Certificate{c.current.Load(), c.next} {
		if trusted != nil {
			bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: trusted.Leaf.Raw})...)
		}
	}
	err := publish(bundle)
	c.nextPublished = c.next != nil && err == nil
	return err
}

func selfSign(host string, notBefore, notAfter time.Time) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "appbahn-operator"},
		NotBefore:   notBefore,
		NotAfter:    notAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

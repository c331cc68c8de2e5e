package admission

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/operator/internal/clustertest"
)

func (f *fixture) published(t require.TestingT) (registrationv1.WebhookClientConfig, *x509.Certificate) {
	var configuration registrationv1.ValidatingWebhookConfiguration
	require.NoError(t, cluster.Get(f.t.Context(), client.ObjectKey{Name: f.namespace}, &configuration))
	block, _ := pem.Decode(configuration.Webhooks[0].ClientConfig.CABundle)
	require.NotNil(t, block)
	certificate, err := x509.ParseCertificate(block.Bytes)
	require.NoError(t, err)
	return configuration.Webhooks[0].ClientConfig, certificate
}

func TestTheCertificateIsRenewed(t *testing.T) {
	f := install(t)
	f.config.CertificateTTL, f.config.RepairInterval = 6*time.Second, 200*time.Millisecond
	f.run()
	_, first := f.published(t)
	clustertest.Eventually(t, func(c *assert.CollectT) {
		_, now := f.published(c)
		require.False(c, now.Equal(first))
		assert.ErrorContains(c, f.probe(), "denied the request")
	})
}

func TestACertificateIsTrustedARoundBeforeAndAfterItIsServed(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	c, now := &certificates{host: "webhook.example", ttl: 20 * day}, time.Now()
	var trusted, trustedBefore *x509.CertPool
	var servedBefore *x509.Certificate
	seen := map[string]bool{}
	for round := range 60 {
		_ = c.renew(now, func(bundle []byte) error {
			if round%5 == 1 {
				return errors.New("the API server is away")
			}
			trusted = x509.NewCertPool()
			trusted.AppendCertsFromPEM(bundle)
			return nil
		})
		served := c.current.Load().Leaf
		if round > 0 {
			_, err := served.Verify(x509.VerifyOptions{DNSName: c.host, Roots: trustedBefore, CurrentTime: now})
			require.NoError(t, err, "round %d", round)
			_, err = servedBefore.Verify(x509.VerifyOptions{DNSName: c.host, Roots: trusted, CurrentTime: now})
			require.NoError(t, err, "round %d", round)
		}
		seen[served.SerialNumber.String()] = true
		trustedBefore, servedBefore, now = trusted, served, now.Add(day)
	}
	require.GreaterOrEqual(t, len(seen), 5)
}

func TestAConfigurationInstalledAgainIsRepaired(t *testing.T) {
	f := install(t)
	f.config.RepairInterval = 200 * time.Millisecond
	f.run()
	require.NoError(t, cluster.Delete(t.Context(), f.configuration()))
	require.NoError(t, cluster.Create(t.Context(), f.configuration()))
	clustertest.Eventually(t, func(c *assert.CollectT) { f.published(c) })
	f.awaitAnswer()
}

func TestTheServiceLeadsToTheLeaderAlone(t *testing.T) {
	f := install(t)
	crashed := clustertest.Pod(f.namespace, "crashed", "")
	crashed.Labels = map[string]string{LeaderLabel: "true"}
	require.NoError(t, errors.Join(cluster.Create(t.Context(), crashed), cluster.Create(t.Context(), clustertest.Pod(f.namespace, "leader", ""))))
	selected := func(t require.TestingT) (names []string) {
		var pods corev1.PodList
		require.NoError(t, cluster.List(f.t.Context(), &pods, client.InNamespace(f.namespace), client.MatchingLabels{LeaderLabel: "true"}))
		for _, pod := range pods.Items {
			names = append(names, pod.Name)
		}
		return names
	}

	f.config.URL, f.config.Service, f.config.PodName = "", "webhook", "leader"
	f.launch(untilStopped)
	clustertest.Eventually(t, func(c *assert.CollectT) {
		assert.Equal(c, []string{"leader"}, selected(c))
		route, certificate := f.published(c)
		assert.Equal(c, &registrationv1.ServiceReference{Namespace: f.namespace, Name: "webhook", Port: new(int32(443))}, route.Service)
		assert.NoError(c, certificate.VerifyHostname("webhook."+f.namespace+".svc"))
	})
	f.stop()
	require.Empty(t, selected(t))
}

func TestWrongSettingsAreNamed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		endpoint Endpoint
		cause    string
	}{
		{Endpoint{Listen: "9443", URL: "https://host"}, "WebhookOptions.Listen"},
		{Endpoint{Listen: ":9443"}, "exactly one of"},
		{Endpoint{Listen: ":9443", URL: "https://host", Service: "webhook"}, "exactly one of"},
		{Endpoint{Listen: ":9443", Service: "webhook"}, "WebhookOptions.PodName"},
		{Endpoint{Listen: ":9443", URL: "http://host"}, "WebhookOptions.URL must"},
		{Endpoint{Listen: ":9443", URL: "host:9443"}, "WebhookOptions.URL must"},
	} {
		require.ErrorContains(t, c.endpoint.validate(), c.cause)
	}
}

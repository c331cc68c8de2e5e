package controlplane

import (
	"context"
	"fmt"
	"os"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	"sigs.k8s.io/yaml"
)

// InstallWebhook creates the ValidatingWebhookConfiguration of a manifest,
// with url in place of its Service, which cannot be reached without nodes.
func (c *ControlPlane) InstallWebhook(ctx context.Context, manifestPath, url string) error {
	manifest, err := os.ReadFile(manifestPath)
	if err != nil {
		return err
	}
	var configuration admissionv1.ValidatingWebhookConfiguration
	if err := yaml.UnmarshalStrict(manifest, &configuration); err != nil {
		return fmt.Errorf("read %s: %w", manifestPath, err)
	}
	for i := range configuration.Webhooks {
		configuration.Webhooks[i].ClientConfig = admissionv1.WebhookClientConfig{URL: &url}
	}
	client, err := admissionclient.NewForConfig(c.Config)
	if err != nil {
		return err
	}
	if _, err := client.ValidatingWebhookConfigurations().Create(ctx, &configuration, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("install the webhook: %w", err)
	}
	return nil
}

package keystore

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// ClusterUID returns the UID of kube-system, which lasts as long as the
// cluster does and, unlike a key, does not survive being copied.
func ClusterUID(ctx context.Context, client typedcorev1.NamespacesGetter) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	namespace, err := client.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("read the cluster's UID from Kubernetes: %w", err)
	}
	return string(namespace.UID), nil
}

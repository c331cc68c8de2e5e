package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/appbahn/tunnel/protocol"
)

const (
	defaultNamespace = "appbahn-system"
	podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
	startupTimeout   = 30 * time.Second
)

// connect returns the way to Kubernetes, and settles the operator's own namespace. It sends no request.
func (s *settings) connect() (*rest.Config, error) {
	config, inPod, err := loadConfig(s.kubeconfig)
	if err != nil {
		return nil, err
	}
	if config.Proxy == nil { // HTTPS_PROXY is the way out to the platform, not the way to this cluster.
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}
	config.QPS = -1
	config.UserAgent = "appbahn-operator/" + protocol.Release
	if s.options.Namespace == "" {
		s.options.Namespace = defaultNamespace
		if name, err := os.ReadFile(podNamespaceFile); inPod && err == nil {
			s.options.Namespace = strings.TrimSpace(string(name))
		}
	}
	return config, nil
}

// loadConfig reads the kubeconfig files, or else the pod's service account, or else ~/.kube/config.
func loadConfig(kubeconfig string) (config *rest.Config, inPod bool, err error) {
	rules := &clientcmd.ClientConfigLoadingRules{Precedence: filepath.SplitList(kubeconfig)}
	switch len(rules.Precedence) {
	case 0:
		if config, err := rest.InClusterConfig(); !errors.Is(err, rest.ErrNotInCluster) {
			return config, true, err
		}
		rules.Precedence = []string{clientcmd.RecommendedHomeFile}
	case 1:
		rules.ExplicitPath = kubeconfig // So that a missing file is named.
	}
	loaded, err := rules.Load()
	if err == nil {
		config, err = clientcmd.NewDefaultClientConfig(*loaded, nil).ClientConfig()
	}
	if clientcmd.IsEmptyConfig(err) {
		return nil, false, errors.New("found no Kubernetes cluster: run in a pod, or set KUBECONFIG or --kubeconfig")
	}
	if err != nil {
		return nil, false, fmt.Errorf("read the kubeconfig: %w", err)
	}
	return config, false, nil
}

// ensureNamespace creates the operator's namespace, which nothing else has made for a run outside a pod.
func ensureNamespace(ctx context.Context, config *rest.Config, name string) error {
	client, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("make the Kubernetes client: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, startupTimeout)
	defer cancel()
	_, err = client.Namespaces().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsForbidden(err): // With rights as narrow as that, someone has set it up.
		return nil
	case apierrors.IsNotFound(err):
		_, err = client.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("find or create the operator's namespace %q in Kubernetes: %w", name, err)
	}
	return nil
}

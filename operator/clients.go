package operator

import (
	"errors"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// clients use the Manager's connection, but not its cache.
type clients struct {
	core      *corev1.CoreV1Client
	discovery *discovery.DiscoveryClient
	objects   *dynamic.DynamicClient
	metadata  metadata.Interface
}

func newClients(mgr manager.Manager) (*clients, error) {
	config := rest.CopyConfig(mgr.GetConfig())
	// The API server's priority and fairness protects it better than a fixed rate.
	config.QPS, config.RateLimiter = -1, nil
	// A webhook's warning may quote a Secret.
	config.WarningHandler, config.WarningHandlerWithContext = nil, rest.NoWarnings{}

	var c clients
	var failures [4]error
	c.core, failures[0] = corev1.NewForConfigAndClient(config, mgr.GetHTTPClient())
	c.discovery, failures[1] = discovery.NewDiscoveryClientForConfigAndClient(config, mgr.GetHTTPClient())
	c.objects, failures[2] = dynamic.NewForConfigAndClient(config, mgr.GetHTTPClient())
	c.metadata, failures[3] = metadata.NewForConfigAndClient(config, mgr.GetHTTPClient())
	return &c, errors.Join(failures[:]...)
}

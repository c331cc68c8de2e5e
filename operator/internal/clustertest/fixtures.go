package clustertest

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
)

// CreateNamespace returns the name of a new one.
func (c *Cluster) CreateNamespace(t testing.TB) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	require.NoError(t, c.Create(t.Context(), namespace))
	return namespace.Name
}

// As returns the configuration of a user with no rights but those of the groups.
func (c *Cluster) As(user string, groups ...string) *rest.Config {
	config := rest.CopyConfig(c.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: groups}
	return config
}

// StartManager runs a manager, once setUp has added to it, until stop or the test's end.
func (c *Cluster) StartManager(t testing.TB, config *rest.Config, setUp func(manager.Manager) error) (stop func()) {
	t.Helper()
	mgr, err := manager.New(config, manager.Options{
		Scheme: c.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"}, GracefulShutdownTimeout: new(Timeout),
	})
	require.NoError(t, err)
	require.NoError(t, setUp(mgr))
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- mgr.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-stopped)
	})
	t.Cleanup(stop)
	return stop
}

// Eventually repeats check until its assertions hold.
func Eventually(t testing.TB, check func(c *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, Timeout, 25*time.Millisecond)
}

// Edit reads object again, calls change and writes it, until no other writer comes between.
func (c *Cluster) Edit(t testing.TB, object client.Object, change func()) {
	t.Helper()
	c.edit(t, object, func() error {
		change()
		return c.Update(t.Context(), object)
	})
}

// EditStatus is Edit for the status subresource.
func (c *Cluster) EditStatus(t testing.TB, object client.Object, change func()) {
	t.Helper()
	c.edit(t, object, func() error {
		change()
		return c.Status().Update(t.Context(), object)
	})
}

func (c *Cluster) edit(t testing.TB, object client.Object, write func() error) {
	t.Helper()
	key := client.ObjectKeyFromObject(object)
	Eventually(t, func(collect *assert.CollectT) {
		require.NoError(collect, c.Get(t.Context(), key, object))
		require.NoError(collect, write())
	})
}

// App returns the least that is a valid App.
func App(namespace, name string) *appv1.App {
	return &appv1.App{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: appv1.AppSpec{Image: "registry.example/web:1"}}
}

// Pod returns a pod labelled as the App's, or as nobody's when app is empty.
func Pod(namespace, name, app string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "registry.example/web:1"}}},
	}
	if app != "" {
		pod.Labels = map[string]string{appv1.AppLabel: app}
	}
	return pod
}

// Only returns a namespace filter that allows one.
func Only(allowed string) func(string) bool {
	return func(namespace string) bool { return namespace == allowed }
}

// WidgetCRD returns the manifest of a kind Widget in group, served as v1 and
// v1beta1, with any content and a status subresource.
func WidgetCRD(group, scope string) json.RawMessage {
	const version = `{"name": %q, "served": true, "storage": %t, "subresources": {"status": {}},
		"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}`
	return fmt.Appendf(nil, `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": {"name": "widgets.%s"},
		"spec": {"group": %[1]q, "scope": %q, "names": {"kind": "Widget", "plural": "widgets"}, "versions": [%s, %s]}}`,
		group, scope, fmt.Sprintf(version, "v1", true), fmt.Sprintf(version, "v1beta1", false))
}

// Package clustertest gives a package's tests one real API server that knows Apps.
package clustertest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
)

// Timeout bounds every wait. It is long because a loaded machine must pass too.
const Timeout = 2 * time.Minute

const appCRD = "deploy/crd/tunnel.appbahn.eu_apps.yaml"

// Cluster is a real API server, with no nodes and none of Kubernetes' own controllers.
type Cluster struct {
	// Client is a cluster admin's, with no cache.
	client.Client
	*envtest.Environment
}

// Scheme is the client's, and not the environment's field of that name.
func (c Cluster) Scheme() *runtime.Scheme { return c.Client.Scheme() }

// Run is the body of a TestMain: it starts the API server, runs the tests, and stops it.
func (c *Cluster) Run(m interface{ Run() int }) int {
	if err := c.start(); err != nil {
		fmt.Fprintln(os.Stderr, "start the API server:", err)
		return 1
	}
	code := m.Run()
	if err := c.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "stop the API server:", err)
	}
	return code
}

func (c *Cluster) start() error {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return errors.New("KUBEBUILDER_ASSETS is not set; run the tests with make test")
	}
	log.SetLogger(logr.Discard())
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), appv1.AddToScheme(scheme)); err != nil {
		return err
	}
	c.Environment = &envtest.Environment{
		CRDInstallOptions: envtest.CRDInstallOptions{
			// From the module's root, and from a package under internal. The path that is missing is skipped.
			Paths: []string{"../" + appCRD, "../../../" + appCRD}, MaxTime: Timeout,
		},
		ControlPlaneStartTimeout: Timeout,
		ControlPlaneStopTimeout:  Timeout,
	}
	// As on OpenShift. An administrator passes it.
	c.ControlPlane.GetAPIServer().Configure().Append("enable-admission-plugins", "OwnerReferencesPermissionEnforcement")
	config, err := c.Start()
	if err != nil {
		return err
	}
	c.Client, err = client.New(config, client.Options{Scheme: scheme})
	return err
}

// Interceptor sees a request before the API server does. An error takes the
// place of the answer: a status as the API server's own, any other as a broken connection.
type Interceptor func(*http.Request) error

// Intercepted returns an admin's configuration, with no rate limit, whose
// requests all pass through intercept.
func (c *Cluster) Intercepted(intercept Interceptor) *rest.Config {
	config := rest.CopyConfig(c.Config)
	config.QPS = -1
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return interceptingTransport{next, intercept} })
	return config
}

type interceptingTransport struct {
	next      http.RoundTripper
	intercept Interceptor
}

func (t interceptingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	err := t.intercept(request)
	if err == nil {
		return t.next.RoundTrip(request)
	}
	answer, isStatus := errors.AsType[*apierrors.StatusError](err)
	if !isStatus {
		return nil, err
	}
	status := answer.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	body, err := json.Marshal(status)
	return &http.Response{
		StatusCode: int(status.Code), Request: request,
		Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(body)),
	}, err
}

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
	c.edit(t, object, change, func() error { return c.Update(t.Context(), object) })
}

// EditStatus is Edit for the status subresource.
func (c *Cluster) EditStatus(t testing.TB, object client.Object, change func()) {
	t.Helper()
	c.edit(t, object, change, func() error { return c.Status().Update(t.Context(), object) })
}

func (c *Cluster) edit(t testing.TB, object client.Object, change func(), write func() error) {
	t.Helper()
	key := client.ObjectKeyFromObject(object)
	Eventually(t, func(collect *assert.CollectT) {
		require.NoError(collect, c.Get(t.Context(), key, object))
		change()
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

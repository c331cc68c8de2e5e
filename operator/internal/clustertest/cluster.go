// Package clustertest gives a package's tests one real API server that knows Apps.
package clustertest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
)

// Timeout bounds every wait. It is long because a loaded machine must pass too.
const Timeout = 2 * time.Minute

// Cluster has no nodes and none of Kubernetes' own controllers.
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
			Paths: []string{appCRD()}, ErrorIfPathMissing: true, MaxTime: Timeout,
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

// appCRD finds the App CRD's file from any folder of the repository.
func appCRD() string {
	path := "deploy/crd/tunnel.appbahn.eu_apps.yaml"
	for range 3 {
		if _, err := os.Stat(path); err != nil {
			path = "../" + path
		}
	}
	return path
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

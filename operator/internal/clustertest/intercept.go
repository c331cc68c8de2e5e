package clustertest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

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

// Package kube makes the two calls that the platform needs from its own
// Kubernetes cluster, without the weight of a typed client.
package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const namespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

// OwnNamespace returns the pod's namespace, or nothing outside a pod or in one with no service account.
func OwnNamespace() string {
	text, _ := os.ReadFile(namespaceFile)
	return strings.TrimSpace(string(text))
}

// Secrets reaches the Secrets of one namespace.
type Secrets struct {
	client *http.Client
	url    string
}

// NewSecrets connects as kubectl would: by KUBECONFIG, or else as the pod.
func NewSecrets(namespace string) (*Secrets, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("find the Kubernetes API: %w", err)
	}
	config.Timeout = 5 * time.Second
	if OwnNamespace() != "" && config.Proxy == nil {
		// A pod's HTTPS_PROXY is for the world outside its cluster.
		config.Proxy = http.ProxyURL(nil)
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("find the Kubernetes API: %w", err)
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("make the Kubernetes client: %w", err)
	}
	return &Secrets{client: client, url: server.JoinPath("api/v1/namespaces", url.PathEscape(namespace), "secrets").String()}, nil
}

type secret struct {
	Metadata struct {
		Name   string            `json:"name"`
		Labels map[string]string `json:"labels,omitempty"`
	} `json:"metadata"`
	Data map[string][]byte `json:"data"`
}

// Value returns one key of a Secret, or nothing if either is missing.
func (s *Secrets) Value(ctx context.Context, name, key string) ([]byte, error) {
	body, err := s.call(ctx, http.MethodGet, "/"+name, nil, http.StatusNotFound)
	if body == nil || err != nil {
		return nil, err
	}
	var found secret
	if err := json.Unmarshal(body, &found); err != nil {
		return nil, fmt.Errorf("decode Secret %s: %w", name, err)
	}
	return found.Data[key], nil
}

// Create makes a Secret and reports true. If the Secret exists, it changes nothing and
// reports false.
func (s *Secrets) Create(ctx context.Context, name string, data map[string][]byte) (bool, error) {
	wanted := secret{Data: data}
	wanted.Metadata.Name, wanted.Metadata.Labels = name, map[string]string{"app.kubernetes.io/part-of": "appbahn"}
	request, err := json.Marshal(wanted)
	if err != nil {
		return false, err
	}
	body, err := s.call(ctx, http.MethodPost, "", request, http.StatusConflict)
	return body != nil, err
}

// call makes one request and returns the reply's body. For the tolerated status it
// returns no body and no error.
func (s *Secrets) call(ctx context.Context, method, path string, body []byte, tolerated int) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reply.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(reply.Body, 4<<20))
	if reply.StatusCode == tolerated || err != nil {
		return nil, err
	}
	if reply.StatusCode >= http.StatusMultipleChoices {
		var status struct {
			Message string `json:"message"`
		}
		_ = json.Unmarshal(answer, &status) // The status line says enough without it.
		return nil, fmt.Errorf("the Kubernetes API answered %s: %s", reply.Status, status.Message)
	}
	return answer, nil
}

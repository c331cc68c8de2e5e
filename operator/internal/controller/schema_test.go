package controller

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
)

func manifest(t *testing.T, namespace, name, spec string) *unstructured.Unstructured {
	var app unstructured.Unstructured
	text := "{apiVersion: tunnel.appbahn.eu/v1, kind: App, metadata: {namespace: %q, name: %q}, spec: {%s}}"
	require.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, text, namespace, name, spec), &app))
	return &app
}

func TestTheSchemaRefusesWhatCouldNotRun(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"1st", "web.shop", strings.Repeat("a", 64)} {
		require.ErrorContains(t, cluster.Create(t.Context(), manifest(t, "default", name, "image: web"), client.DryRunAll), "also its Service's")
	}
	for spec, cause := range map[string]string{
		``:                                            "spec.image",
		`image: ""`:                                   "spec.image",
		`image: "web "`:                               "spec.image",
		`image: web, replicas: -1`:                    "spec.replicas",
		`image: web, replicas: 2147483648`:            "spec.replicas",
		`image: web, port: 0`:                         "spec.port",
		`image: web, port: 65536`:                     "spec.port",
		`image: web, cpu: 0`:                          "written like 250m",
		`image: web, cpu: -1`:                         "written like 250m",
		`image: web, cpu: 1Gi`:                        "written like 250m",
		`image: web, cpu: "0.0001"`:                   "written like 250m",
		`image: web, memory: 512m`:                    "written like 256Mi",
		`image: web, memory: 512`:                     "written like 256Mi",
		`image: web, memory: 512MB`:                   "spec.memory",
		`image: web, memory: "1e999999999"`:           "written like 256Mi",
		`image: web, memory: 9223372036854775807`:     "written like 256Mi",
		`image: web, env: [{name: A=B}]`:              "spec.env[0].name",
		`image: web, env: [{name: A}, {name: A}]`:     "Duplicate",
		`image: web, env: [{name: A, valueFrom: {}}]`: "exactly one",
		`image: web, env: [{name: A, value: b, valueFrom: {secretKeyRef: {name: s, key: k}}}]`:  "not both",
		`image: web, env: [{name: A, valueFrom: {configMapKeyRef: {name: s, key: ..data}}}]`:    "configMapKeyRef.key",
		`image: web, env: [{name: A, valueFrom: {secretKeyRef: {name: Not_A_Name, key: key}}}]`: "secretKeyRef.name",
	} {
		require.ErrorContains(t, cluster.Create(t.Context(), manifest(t, "default", "web", spec), client.DryRunAll), cause, spec)
	}
}

func TestWhatTheSchemaAcceptsKubernetesAccepts(t *testing.T) {
	f := start(t)
	for i, spec := range []string{
		`image: web, cpu: 1m, memory: 1M, port: 1, replicas: 0`,
		`image: web, cpu: 100000, memory: 1Pi, port: 65535, replicas: 2147483647`,
		`image: web, cpu: "0.5", memory: 1.5Gi, env: [{name: _a.b-c, value: "x\ny"}]`,
		`image: web, cpu: ".5", memory: "129e6", env: [{name: A, valueFrom: {secretKeyRef: {name: a.b, key: .env}}}]`,
	} {
		name := fmt.Sprint(strings.Repeat("a", 62), i)
		require.NoError(t, cluster.Create(t.Context(), manifest(t, f.namespace, name, spec)), spec)
		app := &appv1.App{}
		app.Namespace, app.Name = f.namespace, name
		awaitVerdict(t, app, appv1.ConditionReconciling, appv1.ReasonProgressing, "")
		require.False(t, absent(t, app, &appsv1.Deployment{}) || absent(t, app, &corev1.Service{}))
	}
}

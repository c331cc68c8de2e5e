package deploy

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/appbahn/tunnel/e2e/harness"
)

func TestTheChartEqualsTheKustomizeOutput(t *testing.T) {
	t.Parallel()
	for _, setUp := range setUps(t) {
		t.Run(setUp.name, func(t *testing.T) {
			t.Parallel()
			requireSame(t, kustomize(t, setUp.folder), helmTemplate(t, setUp.helmFlags...).OK())
		})
	}
}

func TestAnotherKindIsAllowedAlikeInBothTools(t *testing.T) {
	t.Parallel()
	patch := strings.Replace(readFile(t, "deploy/base/operator/allowed-kinds.yaml"),
		"value: App,Namespace,ConfigMap,Secret", "value: App,Namespace,ConfigMap,Secret,CronJob.batch", 1) + `
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, watch, create, patch, delete]`
	overlay := filepath.Dir(harness.WriteFile(t, "allowed-kinds.yaml", patch))
	require.NoError(t, os.CopyFS(filepath.Join(overlay, "deploy"), os.DirFS(harness.Path(t, "deploy"))))
	require.NoError(t, os.WriteFile(filepath.Join(overlay, "kustomization.yaml"),
		[]byte("resources: [deploy]\npatches: [{path: allowed-kinds.yaml}]"), 0o600))

	requireSame(t, kustomize(t, overlay),
		helmTemplate(t, `--set-json=operator.extraKinds=[{"kind":"CronJob","group":"batch","resource":"cronjobs"}]`).OK())
}

func TestTheChartsIngressEqualsTheSample(t *testing.T) {
	t.Parallel()
	const key = "Ingress/appbahn-platform"
	chart := parse(t, helmTemplate(t, "--set=platform.ingress.host=platform.example",
		"--set=platform.ingress.className=traefik,platform.ingress.tlsSecretName=appbahn-platform-tls").OK())
	require.Contains(t, chart, key)
	require.Equal(t, parse(t, readFile(t, "deploy/samples/ingress.yaml"))[key].Object["spec"], chart[key].Object["spec"])
}

func requireSame(t *testing.T, fromKustomize, fromHelm string) {
	t.Helper()
	want, got := parse(t, fromKustomize), parse(t, fromHelm)
	// Helm creates the namespace itself.
	delete(want, "Namespace/"+namespace)
	require.Equal(t, slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got)))
	for key := range want {
		assert.Equal(t, normalize(t, want[key]), normalize(t, got[key]), key)
	}
}

// normalize drops the differences that are meant, and nothing else.
func normalize(t *testing.T, object *unstructured.Unstructured) string {
	t.Helper()
	for _, label := range []string{"app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "helm.sh/chart"} {
		unstructured.RemoveNestedField(object.Object, "metadata", "labels", label)
	}
	unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "helm.sh/resource-policy")
	if object.GetKind() == "Job" {
		object.SetName("appbahn-init-secrets")
		unstructured.RemoveNestedField(object.Object, "spec", "ttlSecondsAfterFinished")
	}
	sortEnv(object)
	text, err := yaml.Marshal(object.Object)
	require.NoError(t, err)
	return string(text)
}

// A patch moves the variables that it sets to the front.
func sortEnv(object *unstructured.Unstructured) {
	field, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "template", "spec", "containers")
	containers, _ := field.([]any)
	for _, container := range containers {
		env, _ := container.(map[string]any)["env"].([]any)
		slices.SortFunc(env, func(a, b any) int {
			return cmp.Compare(a.(map[string]any)["name"].(string), b.(map[string]any)["name"].(string))
		})
	}
}

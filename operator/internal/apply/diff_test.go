package apply

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/operator/internal/clustertest"
)

func TestADiffShowsTheChangeAndMakesNone(t *testing.T) {
	f := newFixture(t)
	f.applied(f.configMap("a", "old"), f.configMap("b", "same")).is("created created")

	result := f.diffed(f.configMap("a", "new"), f.configMap("b", "same"), f.configMap("c", "fresh")).is("configured unchanged created")
	require.Equal(t, "--- live ConfigMap "+f.id+"/a\n+++ applied ConfigMap "+f.id+`/a
@@ -1,6 +1,6 @@
 apiVersion: v1
 data:
-  value: old
+  value: new
 kind: ConfigMap
 metadata:
   labels:
`, result.objects[0].Diff)
	require.Empty(t, result.objects[1].Diff)
	require.Contains(t, result.objects[2].Diff, "\n+  value: fresh\n")
	require.Equal(t, "old", f.value(f.configMap("a", "")))
	require.Nil(t, f.live(f.configMap("c", "")))
}

func TestADiffGetsTheAPIServersVerdict(t *testing.T) {
	f := newFixture(t)
	f.applied(f.manifest(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: a}, immutable: true}`)).is("created")
	f.diffed(f.configMap("a", "new")).fails(ReasonInvalid, "immutable")
}

func TestADiffCountsOnItsOwnNamespacesAndCRDs(t *testing.T) {
	f := newFixture(t)
	bundle := f.bundle()
	f.diffed(bundle[1]).fails(ReasonNotFound)

	result := f.diffed(bundle...).is("created created created created")
	require.Contains(t, result.objects[0].Diff, "\n+  size: 1\n")
	require.Nil(t, f.live(bundle[2]))
	require.Nil(t, f.live(bundle[3]))
}

func TestADiffHasOnlyTheLinesThatChange(t *testing.T) {
	f := newFixture(t)
	for name, line := range map[string]func(int) string{
		"distinct": func(i int) string { return fmt.Sprintf("line %d\n", i) },
		"repeated": func(i int) string { return fmt.Sprintf("line %d\n", i%3) },
	} {
		var old, updated strings.Builder
		for i := range 2000 {
			old.WriteString(line(i))
			if updated.WriteString(line(i)); i%10 == 9 {
				updated.WriteString("added\n")
			}
		}
		f.applied(f.configMap(name, old.String())).is("created")
		diff := f.diffed(f.configMap(name, updated.String())).is("configured").objects[0].Diff
		require.Equal(t, slices.Repeat([]string{"+added"}, 200), changedLines(diff), name)
	}
}

func TestADiffChecksTheFieldsOfAnObjectInANewNamespace(t *testing.T) {
	f := newFixture(t)
	f.diffed(f.bundle()[3], f.manifest(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID-new, name: a}, dta: {}}`)).
		is("created failed").fails(ReasonInvalid, ".dta")
}

func TestADiffLetsOffOnlyWhatAnotherObjectMayMend(t *testing.T) {
	f := newFixture(t)
	const (
		service = `{apiVersion: v1, kind: Service, metadata: {namespace: $ID, name: %s}, spec: {type: NodePort, ports: [{port: 80, nodePort: %d}]}}`
		class   = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $ID, labels: {v: %s}}, provisioner: a.example/b}`
	)
	old := f.manifest(service, "old", 0) // The cluster chooses a free port.
	f.applied(old, f.manifest(class, "a")).is("created created")
	var live corev1.Service
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKey{Namespace: f.id, Name: "old"}, &live))
	taker := f.manifest(service, "new", live.Spec.Ports[0].NodePort)
	f.diffed(taker).is("failed")
	f.diffed(f.manifest(service, "old", 30000), taker).is("configured created")

	require.NoError(t, f.patch(f.manifest(`{apiVersion: v1, kind: Namespace, metadata: {name: $ID}}`),
		`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`))
	clustertest.Eventually(t, func(c *assert.CollectT) {
		err := f.diffed(f.pod("a", "")).firstError()
		require.NotNil(c, err)
		assert.ErrorContains(c, err, "PodSecurity")
	})
	f.diffed(f.configMap("a", "1"), f.manifest(class, "b"), f.pod("a", "")).is("created configured failed")
}

func TestADiffFindsAnObjectWhoseVersionItsCRDAdds(t *testing.T) {
	f := newFixture(t)
	crd := clustertest.WidgetCRD(f.id+".example", "Namespaced")
	f.applied(crd, f.widget("ours", "size: 1")).is("created created")
	f.create(f.widget("theirs", "size: 1"))
	asV2 := func(manifest json.RawMessage) json.RawMessage {
		return []byte(strings.NewReplacer("v1beta1", "v2", ".example/v1", ".example/v2").Replace(string(manifest)))
	}
	f.diffed(asV2(crd), asV2(f.widget("ours", "size: 2")), asV2(f.widget("theirs", "size: 1")), asV2(f.widget("new", "size: 1"))).
		is("configured configured failed created")
}

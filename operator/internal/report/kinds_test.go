package report_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/operator/internal/clustertest"
)

// awaitServed does what an apply does that names the kind.
func (f *fixture) awaitServed(version string, want bool) {
	f.eventually(func(c *assert.CollectT) {
		kinds, err := f.catalog.Refresh(f.t.Context())
		require.NoError(c, err)
		_, served := kinds.Find(schema.GroupVersionKind{Group: f.id + ".example", Version: version, Kind: "Widget"})
		assert.Equal(c, want, served)
	})
}

func (f *fixture) installWidgets() *unstructured.Unstructured {
	crd := f.create("%s", clustertest.WidgetCRD(f.id+".example", "Namespaced"))
	f.awaitServed("v1", true)
	return crd
}

func (f *fixture) widget(version, name string) {
	f.create(`{apiVersion: $ID.example/%s, kind: Widget, metadata: {namespace: $ID, name: %s, $MANAGED}}`, version, name)
}

func TestAKindMayComeAndGoAndComeBack(t *testing.T) {
	f := newFixture(t).start()
	require.Empty(t, f.list())

	crd := f.installWidgets()
	f.widget("v1", "first")
	f.await("Widget/first")

	require.NoError(t, cluster.Delete(t.Context(), crd))
	f.await()
	f.awaitServed("", false)
	require.Empty(t, f.list())

	f.eventually(func(c *assert.CollectT) {
		assert.Error(c, cluster.Get(t.Context(), client.ObjectKeyFromObject(crd), crd))
	})
	f.installWidgets()
	f.widget("v1", "second")
	f.await("Widget/second")
}

func TestAVersionThatIsRetiredGivesWayToAnother(t *testing.T) {
	f := newFixture(t).start()
	f.list()
	crd := f.installWidgets()
	f.widget("v1", "first")
	f.await("Widget/first")

	retire := client.RawPatch(types.JSONPatchType, []byte(`[{"op": "replace", "path": "/spec/versions/0/served", "value": false}]`))
	require.NoError(t, cluster.Patch(t.Context(), crd, retire))
	f.eventually(func(c *assert.CollectT) { assert.Contains(c, f.copyOfHeard()["Widget/first"], ".example/v1beta1") })
	f.widget("v1beta1", "second")
	f.await("Widget/first", "Widget/second")
}

package apply

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/internal/clustertest"
)

// bundle lists each object before those that it needs.
func (f *fixture) bundle() []json.RawMessage {
	return []json.RawMessage{
		f.manifest(`{apiVersion: $ID.example/v1beta1, kind: Widget, metadata: {namespace: $ID-new, name: a}, spec: {size: 1}}`),
		f.manifest(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID-new, name: a}}`),
		clustertest.WidgetCRD(f.id+".example", "Namespaced"),
		f.manifest(`{apiVersion: v1, kind: Namespace, metadata: {name: $ID-new}}`),
	}
}

func TestNamespacesAndCRDsComeFirstAndGoLast(t *testing.T) {
	f := newFixture(t)
	bundle := f.bundle()
	f.applied(bundle...).is("created created created created")
	f.applied(bundle...).is("unchanged unchanged unchanged unchanged")

	f.deleted(f.ref(bundle[3]), f.ref(bundle[2]), f.ref(bundle[1]), f.ref(bundle[0])).is("deleted deleted deleted deleted")
	f.applied(bundle[1]).fails(ReasonConflict, "being terminated")
}

func TestAKindMayComeBackWithAnotherScope(t *testing.T) {
	f := newFixture(t)
	crd := clustertest.WidgetCRD(f.id+".example", "Namespaced")
	widget := f.manifest(`{apiVersion: $ID.example/v1, kind: Widget, metadata: {namespace: $ID, name: a}}`)
	f.applied(crd, widget).is("created created")
	f.deleted(f.ref(crd)).is("deleted")

	result := f.applied(clustertest.WidgetCRD(f.id+".example", "Cluster"), widget).is("created created")
	require.Empty(t, result.objects[1].Namespace)
}

func TestACRDWhoseNamesAreTakenFails(t *testing.T) {
	f := newFixture(t)
	crd := clustertest.WidgetCRD(f.id+".example", "Namespaced")
	f.applied(crd).is("created")
	f.applied(json.RawMessage(strings.ReplaceAll(string(crd), "widgets", "gadgets"))).fails(ReasonConflict, "already in use")
}

package apply

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestAnExportedManifestAppliesHereAndElsewhere(t *testing.T) {
	f := newFixture(t)
	f.applied(f.configMap("a", "1")).is("created")
	exported, err := f.live(f.configMap("a", "")).MarshalJSON()
	require.NoError(t, err)
	require.Contains(t, string(exported), "managedFields")
	f.applied(f.configMap("a", "2")).is("configured")
	f.applied(exported).is("configured")
	require.Equal(t, "1", f.value(exported))

	foreign := f.manifest(`{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]}, status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}},
		metadata: {namespace: $ID, name: web, uid: 0-1, resourceVersion: "99999999", generation: 7, creationTimestamp: "2020-01-01T00:00:00Z",
			annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"},
			ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: gone, uid: 0-2}]}}`)
	f.applied(foreign).is("created")
	f.applied(foreign).is("unchanged")
	require.Empty(t, f.live(foreign).GetOwnerReferences())
	require.Empty(t, f.live(foreign).GetAnnotations())
}

func TestTextAndNumbersArriveAsSent(t *testing.T) {
	f := newFixture(t)
	const text = "nul\x00 del\x7f nel\u0085 c1\u009b bom\ufeff \uffff ls\u2028 <&> \\u0041 🚂\r\n"
	configMap := f.object(f.configMap("a", ""))
	require.NoError(t, unstructured.SetNestedField(configMap.Object, text, "data", "value"))
	manifest, err := configMap.MarshalJSON()
	require.NoError(t, err)
	job := json.RawMessage(`{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": "` + f.id + `", "name": "a"}, "spec": {
		"activeDeadlineSeconds": 9007199254740993, "template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}}}`)

	f.applied(manifest, job).is("created created")
	require.Equal(t, text, f.value(manifest))
	seconds, _, _ := unstructured.NestedInt64(f.live(job).Object, "spec", "activeDeadlineSeconds")
	require.EqualValues(t, 9007199254740993, seconds)
}

// A retry would end as Timeout, so the status also shows that each failed at once.
func TestABadManifestFailsAloneAndNamesTheCause(t *testing.T) {
	f := newFixture(t)
	const meta = `metadata: {namespace: $ID, name: bad}`
	for _, c := range []struct{ manifest, cause string }{
		{`[]`, "object 1: a manifest must be a JSON object"},
		{`{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a-}}`, "name is missing"},
		{`{apiVersion: a/b/c, kind: ConfigMap, ` + meta + `}`, "apiVersion"},
		{`{apiVersion: v1, kind: ConfigMap, metadata: {name: ../secrets/a}}`, "may not contain '/'"},
		{`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: a/../b, name: a}}`, "not a DNS label"},
		{`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: Not_Valid}}`, "RFC 1123"},
		{`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: a, labels: {version: 1}}}`, `"version" in labels must be a string`},
		{`{apiVersion: v1, kind: ConfigMap, ` + meta + `, dta: {}}`, ".dta: field not declared"},
		{`{apiVersion: v1, kind: ConfigMap, ` + meta + `, data: {port: 80}}`, ".data.port"},
		{`{apiVersion: v1, kind: ConfigMap, ` + meta + `, binaryData: {a: "!"}}`, "base64"},
		{`{apiVersion: v1, kind: ConfigMap, ` + meta + `, data: {a: ` + strings.Repeat("x", 1<<20+1) + `}}`, "Too long"},
		{`{apiVersion: v1, kind: ResourceQuota, ` + meta + `, spec: {hard: {cpu: lots}}}`, "quantities must match"},
		{`{apiVersion: tunnel.appbahn.eu/v1, kind: App, ` + meta + `, spec: {image: a, replica: 2}}`, ".spec.replica: field not declared"},
		{`{apiVersion: tunnel.appbahn.eu/v1, kind: App, metadata: {namespace: $ID, name: bad, lables: {}}, spec: {image: a}}`, "lables"},
		{`{apiVersion: v1, kind: Configmap, ` + meta + `}`, "does not serve this kind"},
		{`{apiVersion: apps/v1beta1, kind: Deployment, ` + meta + `}`, "it serves apps/v1"},
	} {
		f.applied(f.manifest("%s", c.manifest), f.configMap("good", "1")).is("failed created").fails(ReasonInvalid, c.cause)
		f.deleted(f.ref(f.configMap("good", ""))).is("deleted")
	}
}

func TestAMissingNamespaceIsNamed(t *testing.T) {
	f := newFixture(t)
	f.applied(f.manifest(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID-nope, name: a}}`)).
		fails(ReasonNotFound, `namespaces "`+f.id+`-nope" not found`)
}

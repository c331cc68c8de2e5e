package apply

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/appbahn/tunnel/operator/internal/ownership"
	"github.com/appbahn/tunnel/protocol"
)

func TestOutcomesAreTruthful(t *testing.T) {
	f := newFixture(t)
	f.applied(f.configMap("a", "1"), f.configMap("b", "1")).is("created created")
	result := f.applied(f.configMap("a", "1"), f.configMap("b", "2"), f.configMap("c", "1")).is("unchanged configured created")

	live := f.live(f.configMap("b", ""))
	require.Equal(t, string(live.GetUID()), result.objects[1].UID)
	require.Equal(t, ownership.Tunnel.Value, live.GetLabels()[ownership.Tunnel.Label])
	require.Equal(t, "2", f.value(f.configMap("b", "")))
}

func TestAKindWithDefaultsIsUnchangedAndReportsItsGeneration(t *testing.T) {
	f := newFixture(t)
	deployment := func(replicas int) json.RawMessage {
		return f.manifest(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: $ID, name: web, creationTimestamp: null},
			spec: {replicas: %d, strategy: {}, selector: {matchLabels: {a: b}},
				template: {metadata: {labels: {a: b}}, spec: {containers: [{name: web, image: web, resources: {}}]}}}, status: {}}`, replicas)
	}
	service := f.manifest(`{apiVersion: v1, kind: Service, metadata: {namespace: $ID, name: web}, spec: {ports: [{port: 80}]}}`)
	f.applied(deployment(1), service).is("created created")
	f.applied(deployment(1), service).is("unchanged unchanged")
	require.EqualValues(t, 2, f.applied(deployment(2)).is("configured").objects[0].Generation)
}

func TestStoringTheDefaultsOfACustomResourceIsNoChange(t *testing.T) {
	f := newFixture(t)
	app := func(image, note string) json.RawMessage {
		return f.manifest(`{apiVersion: tunnel.appbahn.eu/v1, kind: App, metadata: {namespace: $ID, name: a, annotations: {note: %s}}, spec: {image: %s}}`, note, image)
	}
	f.applied(app("web", "a")).is("created")
	f.applied(app("web", "a")).is("unchanged")
	f.applied(app("web", "b")).is("configured")
	f.applied(app("api", "b")).is("configured")
}

func TestAChangeThatLeavesTheGenerationAloneIsStillOne(t *testing.T) {
	f := newFixture(t)
	const class = `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $ID}, value: 1, description: %s}`
	f.applied(f.manifest(class, "old")).is("created")
	f.applied(f.manifest(class, "new")).is("configured")
}

func TestAFieldLeftOutIsRemovedAndDriftIsOverruled(t *testing.T) {
	f := newFixture(t)
	f.applied(f.manifest(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: a}, data: {value: "1", old: x}}`)).is("created")
	require.NoError(t, f.patch(f.configMap("a", ""), `{"data": {"value": "drift", "theirs": "x"}}`))

	f.applied(f.configMap("a", "1")).is("configured")
	require.Equal(t, map[string]any{"value": "1", "theirs": "x"}, f.live(f.configMap("a", "")).Object["data"])
}

func TestNamespacesAreSettledAsKubectlDoes(t *testing.T) {
	f := newFixture(t)
	result := f.applied(
		f.manifest(`{apiVersion: v1, kind: ConfigMap, metadata: {name: $ID}}`),
		f.manifest(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {namespace: kube-system, name: $ID}}`),
	).is("created created")
	require.Equal(t, "default", result.objects[0].Namespace)
	require.Empty(t, result.objects[1].Namespace)
}

func TestOfTwoManifestsOfAnObjectOnlyTheLastIsWritten(t *testing.T) {
	f := newFixture(t)
	f.applied(f.configMap("a", "1"), f.configMap("a", "2")).is("created created")
	f.applied(f.configMap("a", "1"), f.configMap("a", "2")).is("unchanged unchanged")
	require.Equal(t, "2", f.value(f.configMap("a", "")))
}

func TestAWriteTakesOneRequestWhenTheWatchIsRight(t *testing.T) {
	f := newFixture(t)
	var requests atomic.Int32
	f.intercept(func(*http.Request) error { requests.Add(1); return nil })
	batch := func(value string) (manifests []json.RawMessage) {
		for i := range 50 {
			manifests = append(manifests, f.configMap(fmt.Sprint("c", i), value))
		}
		return manifests
	}
	f.applied(batch("1")...).is(strings.TrimSpace(strings.Repeat("created ", 50)))
	f.config.LastSeen = func(ref protocol.ObjectRef) metav1.ObjectMeta {
		live := f.live(f.configMap(ref.Name, ""))
		return metav1.ObjectMeta{UID: live.GetUID(), ResourceVersion: live.GetResourceVersion()}
	}
	f.applied(batch("2")...).is(strings.TrimSpace(strings.Repeat("configured ", 50)))
	require.EqualValues(t, 100, requests.Load())
}

func TestAWatchThatIsBehindMisleadsNobody(t *testing.T) {
	f := newFixture(t)
	f.applied(f.configMap("a", "1")).is("created")
	old := f.live(f.configMap("a", ""))
	f.config.LastSeen = func(protocol.ObjectRef) metav1.ObjectMeta {
		return metav1.ObjectMeta{UID: old.GetUID(), ResourceVersion: old.GetResourceVersion()}
	}

	f.applied(f.configMap("a", "2")).is("configured")
	f.applied(f.configMap("a", "2")).is("unchanged")
	f.deleted(f.ref(f.configMap("a", ""))).is("deleted")
	f.deleted(f.ref(f.configMap("a", ""))).is("absent")
	f.applied(f.configMap("a", "3")).is("created")

	require.NoError(t, f.patch(f.configMap("a", ""), `{"metadata": {"labels": null}}`))
	f.applied(f.configMap("a", "4")).fails(ReasonNotOwned)
	f.deleted(f.ref(f.configMap("a", ""))).fails(ReasonNotOwned)
}

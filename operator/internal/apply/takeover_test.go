package apply

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/operator/internal/ownership"
	"github.com/appbahn/tunnel/protocol"
)

// kubectl runs the real one, as an admin, on a manifest.
func (f *fixture) kubectl(manifest json.RawMessage, verb string, args ...string) {
	f.t.Helper()
	home := f.t.TempDir()
	kubeconfig := filepath.Join(home, "config")
	require.NoError(f.t, os.WriteFile(kubeconfig, cluster.KubeConfig, 0o600))
	cmd := exec.CommandContext(f.t.Context(), filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl"), append([]string{verb, "-f", "-"}, args...)...)
	cmd.Env, cmd.Stdin = []string{"HOME=" + home, "KUBECONFIG=" + kubeconfig}, strings.NewReader(string(manifest))
	output, err := cmd.CombinedOutput()
	require.NoError(f.t, err, string(output))
}

func (f *fixture) withEnv(env string) json.RawMessage {
	return f.manifest(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: $ID, name: web}, spec: {selector: {matchLabels: {a: b}},
		template: {metadata: {labels: {a: b}}, spec: {containers: [{name: web, image: web, ports: [{containerPort: 80}], env: [%s]}]}}}}`, env)
}

func changedLines(diff string) (lines []string) {
	for _, line := range strings.Split(diff, "\n")[2:] {
		if strings.HasPrefix(line, "+") || strings.HasPrefix(line, "-") {
			lines = append(lines, line[:1]+strings.TrimSpace(line[1:]))
		}
	}
	return lines
}

func TestAFieldDroppedAfterAHandOverGoesAndTheDiffShowsIt(t *testing.T) {
	t.Parallel()
	const kept, both = `{name: KEPT, value: a}`, `{name: KEPT, value: a}, {name: OLD, value: b}`
	for name, how := range map[string][]string{
		"client-side": {"apply"}, "server-side": {"apply", "--server-side"}, "helm": {"create", "--field-manager=helm"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.kubectl(f.withEnv(both), how[0], append(how[1:], "--validate=false")...)
			f.kubectl(f.withEnv(both), "label", ownership.Tunnel.Label+"=true")
			f.kubectl(f.withEnv(both), "annotate", "theirs=x")
			live := f.live(f.withEnv(both))
			f.config.LastSeen = func(protocol.ObjectRef) metav1.ObjectMeta {
				return metav1.ObjectMeta{UID: live.GetUID(), ResourceVersion: live.GetResourceVersion(), ManagedFields: ownership.Tunnel.FormerManagers(live.GroupVersionKind().GroupKind(), live.GetManagedFields())}
			}

			f.diffed(f.withEnv(both)).is("unchanged")
			require.Equal(t, []string{"-- name: OLD", "-value: b"}, changedLines(f.diffed(f.withEnv(kept)).is("configured").objects[0].Diff))
			require.Equal(t, live.GetResourceVersion(), f.live(f.withEnv(both)).GetResourceVersion())

			f.applied(f.withEnv(kept)).is("configured")
			after := f.live(f.withEnv(kept))
			encoded, err := json.Marshal(after.Object["spec"])
			require.NoError(t, err)
			require.NotContains(t, string(encoded), "OLD")
			require.Equal(t, map[string]string{"theirs": "x"}, after.GetAnnotations())
			f.applied(f.withEnv(kept)).is("unchanged")
		})
	}
}

func TestAHandOverCanSwapFieldsThatExcludeEachOther(t *testing.T) {
	f := newFixture(t)
	f.config.Adopt = true
	f.kubectl([]byte(strings.Replace(string(f.withEnv(`{name: A, value: a}`)), `"selector"`, `"replicas":9,"selector"`, 1)), "apply", "--validate=false")
	swapped := f.withEnv(`{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}`)
	require.ElementsMatch(t, []string{"+labels:", "+" + ownership.Tunnel.Label + `: "true"`, "-replicas: 9", "+replicas: 1",
		"-value: a", "+valueFrom:", "+secretKeyRef:", "+key: k", "+name: s"}, changedLines(f.diffed(swapped).is("configured").objects[0].Diff))
	f.applied(swapped).is("configured")

	const service = `{apiVersion: v1, kind: Service, metadata: {namespace: $ID, name: web}, spec: {ports: [{port: 80}], %s}}`
	f.kubectl(f.manifest(service, ""), "apply", "--validate=false")
	f.diffed(f.manifest(service, "clusterIP: None")).fails(ReasonInvalid, "may not change")
}

func TestAKeyThatKubectlGaveAsStringDataGoesToo(t *testing.T) {
	f := newFixture(t)
	f.config.Adopt = true
	f.kubectl(f.secret(`stringData: {kept: a, old: b}`), "apply", "--server-side", "--validate=false")
	kept := f.secret(`stringData: {kept: a}`)
	require.Contains(t, changedLines(f.diffed(kept).is("configured").objects[0].Diff), "-old: '***'")
	f.applied(kept).is("configured")
	require.Equal(t, map[string]any{"kept": encode("a")}, f.live(kept).Object["data"])
}

func TestKubectlsFieldsAreTakenOverOnlyIfItAppliedFirst(t *testing.T) {
	f := newFixture(t)
	configMap := `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: %s, labels: {` + ownership.Tunnel.Label + `: "true"}}, data: {%s}}`
	first, later := f.manifest(configMap, "first", `kept: a`), f.manifest(configMap, "later", `kept: a`)
	f.kubectl(f.manifest(configMap, "first", `kept: a, theirs: b`), "apply", "--validate=false")
	// As an operator did that took nothing over.
	require.NoError(t, cluster.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(f.object(first)), client.FieldOwner(ownership.Tunnel.FieldManager)))
	f.applied(later).is("created")
	f.kubectl(f.manifest(configMap, "later", `kept: a, theirs: b`), "apply", "--validate=false")

	f.applied(first, later).is("configured unchanged")
	require.Equal(t, map[string]any{"kept": "a"}, f.live(first).Object["data"])
	require.Equal(t, map[string]any{"kept": "a", "theirs": "b"}, f.live(later).Object["data"])
}

func TestAdoptionLeavesANamespaceItsLabels(t *testing.T) {
	f := newFixture(t)
	f.config.Adopt = true
	const namespace = `{apiVersion: v1, kind: Namespace, metadata: {name: $ID, labels: {%s}}}`
	f.kubectl(f.manifest(namespace, "guard: a"), "apply", "--validate=false")
	require.True(t, f.applied(f.manifest(namespace, "")).is("unchanged").objects[0].Unmanaged)
	f.applied(f.manifest(namespace, "team: b")).is("configured")
	require.Subset(t, f.live(f.manifest(namespace, "")).GetLabels(), map[string]string{"guard": "a", "team": "b", ownership.Tunnel.Label: "true"})
}

func TestANamespaceThatIsAlreadyAsWantedIsNotTakenOver(t *testing.T) {
	f := newFixture(t)
	const namespace = `{apiVersion: v1, kind: Namespace, metadata: {name: $ID, labels: {%s}}}`
	require.NoError(t, f.patch(f.manifest(namespace, ""), `{"metadata": {"labels": {"team": "a", "tier": "b"}}}`))
	before := f.live(f.manifest(namespace, ""))
	for _, labels := range []string{"", "team: a"} {
		f.diffed(f.manifest(namespace, labels)).is("unchanged")
		require.True(t, f.applied(f.manifest(namespace, labels), f.configMap("a", "1")).objects[0].Unmanaged)
	}
	for _, labels := range []string{"team: other", "new: c"} {
		f.diffed(f.manifest(namespace, labels)).fails(ReasonNotOwned)
		f.applied(f.manifest(namespace, labels)).fails(ReasonNotOwned)
	}
	f.deleted(f.ref(f.manifest(namespace, ""))).fails(ReasonNotOwned)
	require.Equal(t, before, f.live(f.manifest(namespace, "")))
}

func TestALabelThatAControllerCopiedHandsNothingOver(t *testing.T) {
	f := newFixture(t)
	const owner = `ownerReferences: [{apiVersion: v1, kind: Service, name: web, uid: 0-1, controller: true}]`
	for _, copied := range []string{
		`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, metadata: {namespace: $ID, name: web, %s, ` + owner + `}}`,
		`{apiVersion: v1, kind: Endpoints, metadata: {namespace: $ID, name: web, %s}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: web, %s, ` + owner + `}}`,
	} {
		manifest := f.manifest(copied, "labels: {"+ownership.Tunnel.Label+`: "true"}`)
		require.NoError(t, cluster.Create(t.Context(), f.object(manifest), client.FieldOwner("kube-controller-manager")))
		f.applied(manifest).fails(ReasonNotOwned)
		f.deleted(f.ref(manifest)).fails(ReasonNotOwned)

		f.kubectl(manifest, "label", ownership.Tunnel.Label+"-")
		f.kubectl(manifest, "label", ownership.Tunnel.Label+"=true")
		f.deleted(f.ref(manifest)).is("deleted")

		f.applied(manifest).is("created")
		f.deleted(f.ref(manifest)).is("deleted")
	}
}

func TestAnExportedJobAppliesHereAndAnew(t *testing.T) {
	f := newFixture(t)
	job := f.manifest(`{apiVersion: batch/v1, kind: Job, metadata: {namespace: $ID, name: migrate},
		spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}`)
	f.config.Adopt = true
	f.create(job)
	exported, err := f.live(job).MarshalJSON()
	require.NoError(t, err)
	require.Contains(t, string(exported), "controller-uid")

	f.applied(exported).is("configured")
	f.deleted(f.ref(job)).is("deleted")
	f.diffed(exported).is("created")
	uid := f.applied(exported).is("created").objects[0].UID
	f.applied(exported).is("unchanged")
	changed := strings.Replace(string(exported), `"image":"a"`, `"image":"b"`, 1)
	require.Equal(t, `Job.batch "migrate" is invalid: spec.template: field is immutable`, f.applied([]byte(changed)).objects[0].Err.Error())
	selector, _, _ := unstructured.NestedStringMap(f.live(job).Object, "spec", "selector", "matchLabels")
	require.Equal(t, map[string]string{"batch.kubernetes.io/controller-uid": uid}, selector)
}

func TestAJobThatWasWrittenByHandKeepsItsLabels(t *testing.T) {
	f := newFixture(t)
	job := f.manifest(`{apiVersion: batch/v1, kind: Job, metadata: {namespace: $ID, name: run-1, labels: {job-name: migrate}},
		spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}`)
	f.applied(job).is("created")
	require.Equal(t, "migrate", f.live(job).GetLabels()["job-name"])
}

func TestAnIncompleteCopyIsRefusedBeforeAnyRequest(t *testing.T) {
	f := newFixture(t)
	f.intercept(func(request *http.Request) error {
		t.Errorf("unexpected request to %s", request.URL)
		return nil
	})
	f.applied(protocol.MarkIncomplete(f.secret(`type: Opaque`))).fails(ReasonInvalid, "apply the original manifest")
}

package scenarios

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/appbahn/tunnel/e2e/harness"
)

const exitDifferent = 7

var nodePort = regexp.MustCompile(`odePort": \d+`)

// clusterPair is two API servers: one behind the tunnel, and one for kubectl.
type clusterPair struct {
	t        *testing.T
	platform *harness.Platform
	cluster  *harness.Cluster
	direct   *harness.Kube
}

func addonRelease(t *testing.T, version string) string {
	text, err := os.ReadFile("testdata/addon.yaml")
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "$VERSION", version)
}

func TestAnAddOnInstallsUpgradesAndGoesAsWithKubectl(t *testing.T) {
	t.Parallel()
	p := clusterPair{t: t, platform: harness.StartPlatform(t), cluster: harness.StartKube(t).NewCluster(t, "edge"), direct: harness.StartKube(t)}
	old, updated := addonRelease(t, "1"), addonRelease(t, "2")

	operator := p.platform.Connect(p.cluster, harness.Env{"OPERATOR_ALLOWED_NAMESPACES": ""})
	refused := p.platform.CtlWithInput(old, "diff", "-f", "-")
	require.Equal(t, 1, refused.ExitCode)
	require.Equal(t, 1, strings.Count(refused.Output(), "OPERATOR_ALLOWED_KINDS"), refused.Output())
	require.Contains(t, refused.Stderr, "Deployment.apps, Job.batch")
	operator.Stop()

	p.cluster.Allow("admin").StartOperator(p.platform.URL, harness.Env{"OPERATOR_ALLOWED_NAMESPACES": "*,kube-system"})
	p.platform.WaitOnline(p.cluster.Name)
	p.change(old)
	p.change(updated)
	p.remove(updated)
}

// change diffs and applies manifests, which kubectl must accept too.
func (p clusterPair) change(manifests string) {
	diff := p.platform.CtlWithInput(manifests, "diff", "-f", "-")
	require.Equal(p.t, exitDifferent, diff.ExitCode, diff.Stderr)
	applied := p.platform.CtlWithInput(manifests, "apply", "-f", "-").OK()
	for _, outcome := range []string{"created", "configured"} {
		require.Equal(p.t, strings.Count(applied, " "+outcome+"\n"), strings.Count(diff.Stdout, " would be "+outcome), outcome)
	}
	again := p.platform.CtlWithInput(manifests, "apply", "-f", "-").OK()
	require.Equal(p.t, strings.Count(applied, "\n"), strings.Count(again, " unchanged\n"), again)
	p.platform.CtlWithInput(manifests, "diff", "-f", "-").OK()

	// kubectl needs a second run for the objects of a new CRD.
	harness.Eventually(p.t, func(c *assert.CollectT) {
		result := p.direct.Kubectl(p.t, manifests, "apply", "--server-side", "-f", "-")
		assert.Zero(c, result.ExitCode, result.Stderr)
	})
	objects := p.read(p.cluster.Kube, manifests)
	require.Len(p.t, objects, strings.Count(applied, "\n"))
	require.Equal(p.t, p.read(p.direct, manifests), objects)
}

func (p clusterPair) remove(manifests string) {
	deleted := p.platform.CtlWithInput(manifests, "delete", "-f", "-").OK()
	require.Equal(p.t, strings.Count(deleted, "\n"), strings.Count(deleted, " deleted\n"), deleted)
	p.direct.Kubectl(p.t, manifests, "delete", "--wait=false", "-f", "-")
	harness.Eventually(p.t, func(c *assert.CollectT) {
		for _, kube := range []*harness.Kube{p.direct, p.cluster.Kube} {
			// With no controllers, a Namespace stays Terminating.
			for name, object := range p.read(kube, manifests) {
				assert.Contains(c, object, `"phase": "Terminating"`, name)
			}
		}
	})
}

// read returns the live objects of manifests, without what any two clusters differ in.
func (p clusterPair) read(kube *harness.Kube, manifests string) map[string]string {
	var list unstructured.UnstructuredList
	if text := kube.Kubectl(p.t, manifests, "get", "--ignore-not-found", "-o", "json", "-f", "-").Stdout; text != "" {
		require.NoError(p.t, list.UnmarshalJSON([]byte(text)))
	}
	objects := map[string]string{}
	for _, object := range list.Items {
		uid, labels := string(object.GetUID()), object.GetLabels()
		delete(labels, "tunnel.appbahn.eu/managed")
		if object.GetKind() == "Job" { // One with no labels of its own is given its pods'.
			labels = nil
		}
		object.Object["metadata"] = map[string]any{"labels": labels, "annotations": object.GetAnnotations(), "name": object.GetName(), "namespace": object.GetNamespace()}
		if len(labels) == 0 {
			object.SetLabels(nil)
		}
		if object.GetKind() != "Namespace" {
			delete(object.Object, "status")
		}
		unstructured.RemoveNestedField(object.Object, "spec", "clusterIP")
		unstructured.RemoveNestedField(object.Object, "spec", "clusterIPs")
		text, err := json.MarshalIndent(object.Object, "", " ")
		require.NoError(p.t, err)
		objects[object.GetKind()+" "+object.GetNamespace()+"/"+object.GetName()] = nodePort.ReplaceAllString(strings.ReplaceAll(string(text), uid, "UID"), "")
	}
	return objects
}

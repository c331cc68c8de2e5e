//go:build kind

package kind

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol/admin"
)

func testGoodbye(t *testing.T, f *fleet) {
	before := f.platform.awaitOnline(t, local)
	mirrored := admin.ObjectFilter{Kind: "ConfigMap", Namespace: "away"}
	f.platform.apply(t, local, namespaceManifest("away"), harness.ConfigMap("away", "old", "key", "value"))
	f.platform.awaitMirrored(t, mirrored, "old")

	// Both pods are deleted, or the second would take over before anyone saw a gap.
	f.home.kubectl(t, "scale", "deployment/appbahn-operator", "--replicas=0")
	f.home.awaitRollout(t, "appbahn-operator")
	gone := f.platform.await(t, local, func(collect *assert.CollectT, cluster *admin.Cluster) { assert.False(collect, cluster.Online) })
	require.NotEmpty(t, gone.DisconnectReason, "only a goodbye gives a reason")

	queued := f.platform.enqueue(t, local, harness.ApplyCommand(harness.ConfigMap("away", "new", "key", "value")))
	f.home.kubectl(t, "delete", "configmap/old", "--namespace=away")
	unchecked := f.home.run(t, string(app("away", "web", serverImage, 0)), "kubectl", "create", "-f", "-")
	require.Contains(t, unchecked.Stderr, "failed calling webhook")

	f.home.kubectl(t, "scale", "deployment/appbahn-operator", "--replicas=2")
	after := f.platform.awaitOnline(t, local)
	require.NotEqual(t, before.OperatorInstanceID, after.OperatorInstanceID)
	require.Equal(t, before.PublicKeyFingerprint, after.PublicKeyFingerprint)
	f.platform.awaitSuccess(t, queued)
	f.platform.awaitMirrored(t, mirrored, "new")
	f.home.awaitRollout(t, "appbahn-operator")
}

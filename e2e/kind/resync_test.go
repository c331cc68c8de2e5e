//go:build kind

package kind

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol/admin"
)

func testResync(t *testing.T, f *fleet) {
	before := f.platform.await(t, local, func(collect *assert.CollectT, cluster *admin.Cluster) {
		assert.False(collect, cluster.LastFullSyncAt.IsZero(), "the operator syncs at its start")
	})
	mirrored := admin.ObjectFilter{Kind: "ConfigMap", Namespace: "resync"}
	f.platform.apply(t, local, namespaceManifest("resync"), harness.ConfigMap("resync", "kept", "key", "value"))
	f.platform.awaitMirrored(t, mirrored, "kept")

	// As after a restore from an older backup.
	f.home.kubectl(t, "exec", "statefulset/appbahn-postgres", "--", "psql", "--username=appbahn",
		"--command=DELETE FROM tunnel_resource WHERE namespace = 'resync'")
	f.platform.awaitMirrored(t, mirrored)

	f.platform.ctl(t, "", "resync", "--cluster", local).OK()
	f.platform.awaitMirrored(t, mirrored, "kept")
	f.platform.await(t, local, func(collect *assert.CollectT, cluster *admin.Cluster) {
		assert.True(collect, cluster.LastFullSyncAt.After(before.LastFullSyncAt))
	})
}

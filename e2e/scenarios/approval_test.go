package scenarios

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestTheLocalClusterApprovesItselfAndARemoteOneWaits(t *testing.T) {
	t.Parallel()
	local := harness.SharedKube(t).NewCluster(t, "local")
	remote := harness.SharedKube(t).NewCluster(t, "remote")
	platform := harness.StartPlatform(t, local.AutoApproval())
	local.StartOperator(platform.URL)
	operator := remote.StartOperator(platform.URL)

	approved := platform.WaitOnline(local.Name)
	require.Equal(t, admin.ApprovedByLocalKey, approved.ApprovedBy)
	require.Equal(t, local.Fingerprint(), approved.PublicKeyFingerprint)

	fingerprint := remote.Fingerprint()
	operator.WaitLog("appbahnctl clusters approve "+remote.Name, fingerprint)
	pending := platform.WaitCluster(remote.Name, func(c *assert.CollectT, cluster *admin.Cluster) {
		assert.Len(c, cluster.PendingKeys, 1)
	})
	require.Equal(t, protocol.StatusPending, pending.Status)
	require.Equal(t, fingerprint, pending.PendingKeys[0].Fingerprint)
	require.False(t, pending.Online)

	platform.Ctl("clusters", "approve", remote.Name, "--fingerprint", fingerprint).OK()
	require.Equal(t, admin.ApprovedByAdmin, platform.WaitOnline(remote.Name).ApprovedBy)
	platform.Ping(remote.Name)
}

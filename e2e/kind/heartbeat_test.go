//go:build kind

package kind

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func testHeartbeat(t *testing.T, f *fleet) {
	before := f.platform.awaitOnline(t, local)
	f.platform.awaitSuccess(t, f.platform.enqueue(t, local, admin.CommandRequest{Type: protocol.CommandPing}))

	after := f.platform.await(t, local, func(collect *assert.CollectT, cluster *admin.Cluster) {
		assert.True(collect, cluster.LastHeartbeatAt.After(before.LastHeartbeatAt))
	})
	require.Equal(t, before.ConnectedAt, after.ConnectedAt, "the heartbeat moved within one session")
}

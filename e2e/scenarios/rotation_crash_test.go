package scenarios

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// rotationStep holds a rotation at one point, by a fault on the request that would end it.
type rotationStep struct {
	name, path string
	fault      faultproxy.Action
	reached    func(cluster *admin.Cluster, oldKey string) bool
}

func rotationSteps() []rotationStep {
	knowsOldOnly := func(c *admin.Cluster, old string) bool {
		return c.PublicKeyFingerprint == old && c.NextKeyFingerprint == ""
	}
	knowsBoth := func(c *admin.Cluster, old string) bool {
		return c.PublicKeyFingerprint == old && c.NextKeyFingerprint != ""
	}
	knowsNewOnly := func(c *admin.Cluster, old string) bool { return c.PublicKeyFingerprint != old }
	return []rotationStep{
		{"the next key is stored", "/ack", faultproxy.Action{DropRequest: true}, knowsOldOnly},
		{"the platform has the ack", "/ack", faultproxy.Action{DropReply: true}, knowsBoth},
		{"the operator knows that", protocol.PathCheck, faultproxy.Action{DropRequest: true}, knowsBoth},
		{"the platform has retired the old key", protocol.PathCheck, faultproxy.Action{DropReply: true}, knowsNewOnly},
	}
}

func TestACrashAtAnyStepOfARotationLeavesAWorkingKey(t *testing.T) {
	t.Parallel()
	alone := harness.Env{"OPERATOR_LEADER_ELECTION": "false"} // So that no restart waits for a Lease.
	t.Run("approved by an admin", func(t *testing.T) { crashAtEachRotationStep(newProxiedEdge(t).connect(nil, alone)) })
	t.Run("approved by the local key", func(t *testing.T) {
		e := newProxiedEdge(t)
		crashAtEachRotationStep(e.connect(e.AutoApproval(), alone))
	})
}

func crashAtEachRotationStep(e *proxiedEdge) {
	for _, step := range rotationSteps() {
		e.t.Log("crash when", step.name)
		before, requests := e.platform.WaitOnline(e.Name), len(e.proxy.Requests())
		e.proxy.Set(faultproxy.Faults{Decide: func(request *http.Request) faultproxy.Action {
			if strings.Contains(request.URL.Path, step.path) {
				return step.fault
			}
			return faultproxy.Action{}
		}})
		rotation := e.platform.Enqueue(e.Name, admin.CommandRequest{Type: protocol.CommandRotateKey})
		e.platform.WaitCluster(e.Name, func(c *assert.CollectT, cluster *admin.Cluster) {
			assert.True(c, step.reached(cluster, before.PublicKeyFingerprint))
			assert.True(c, slices.ContainsFunc(e.proxy.Requests()[requests:], func(r faultproxy.Request) bool { return r.Action == step.fault }))
		})
		e.operator.Kill()
		require.Contains(e.t, e.KeySecret().Data, "next-private-key")
		require.Equal(e.t, before.PublicKeyFingerprint, e.Fingerprint())

		queued := e.platform.Enqueue(e.Name, harness.ApplyCommand(e.configMap("step", step.name)))
		e.proxy.Set(faultproxy.Faults{})
		e.operator.Start()
		e.platform.WaitSucceeded(rotation)
		e.platform.WaitSucceeded(queued)
		e.operator.WaitLog("rotated the key")
		e.platform.Ping(e.Name)

		after := e.platform.WaitOnline(e.Name)
		require.NotEqual(e.t, before.PublicKeyFingerprint, after.PublicKeyFingerprint)
		require.Equal(e.t, e.Fingerprint(), after.PublicKeyFingerprint)
		require.NotContains(e.t, e.KeySecret().Data, "next-private-key")
		require.Empty(e.t, after.NextKeyFingerprint)
		require.Empty(e.t, after.PendingKeys)
		require.Equal(e.t, before.ApprovedBy, after.ApprovedBy)
	}
}

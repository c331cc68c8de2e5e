package scenarios

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (e *proxiedEdge) leaseHolder() string {
	lease := &coordinationv1.Lease{}
	if !assert.NoError(e.t, e.Kube.Client.Get(e.t.Context(), client.ObjectKey{Namespace: e.OperatorNamespace, Name: "appbahn-operator"}, lease)) {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

func (e *proxiedEdge) startStandby() *harness.Program {
	standby := e.StartOperator(e.proxy.URL(), e.operator.Env())
	standby.WaitLog("ttempting to acquire leader lease")
	return standby
}

func TestALeaderSaysGoodbyeAndOnlyThenHandsOver(t *testing.T) {
	// No standby could wait this Lease out before the test gives up.
	e := newProxiedEdge(t).connect(nil, harness.Env{"OPERATOR_LEASE_DURATION": "10m"})
	standby := e.startStandby()
	e.platform.Apply(e.Name, e.configMap("a", "1"))
	leader, before := e.leaseHolder(), e.platform.WaitOnline(e.Name)
	require.NotContains(t, standby.Log(), "connected to the platform")

	var holderAtGoodbye atomic.Value
	e.proxy.Set(faultproxy.Faults{Decide: func(request *http.Request) faultproxy.Action {
		if strings.HasSuffix(request.URL.Path, protocol.PathGoodbye) {
			holderAtGoodbye.Store(e.leaseHolder())
		}
		return faultproxy.Action{}
	}})
	e.operator.Stop()
	require.Equal(t, leader, holderAtGoodbye.Load())
	require.NotContains(t, e.operator.Log(), "level=ERROR")

	require.Equal(t, protocol.OutcomeConfigured, e.platform.Apply(e.Name, e.configMap("a", "2"))[0].Outcome)
	after := e.platform.WaitOnline(e.Name)
	require.NotEqual(t, before.OperatorInstanceID, after.OperatorInstanceID)
	require.Equal(t, before.PublicKeyFingerprint, after.PublicKeyFingerprint)
}

func TestAFrozenLeaderIsReplacedAndUndoesNothingWhenItWakes(t *testing.T) {
	e := newProxiedEdge(t).connect(nil)
	e.startStandby()
	e.platform.Apply(e.Name, e.configMap("a", "1"))

	e.operator.Freeze()
	e.platform.Apply(e.Name, e.configMap("a", "2")) // Its frame also waits in the frozen pod's socket.
	e.platform.Apply(e.Name, e.configMap("a", "3"))
	last, err := e.get(e.configMap("a", ""))
	require.NoError(t, err)

	e.operator.Thaw()
	require.Error(t, e.operator.WaitExit())
	e.platform.Ping(e.Name)
	live, err := e.get(e.configMap("a", ""))
	require.NoError(t, err)
	require.Equal(t, last, live)
	e.platform.WaitMirror(e.Name, admin.ObjectFilter{Kind: "ConfigMap"}, func(c *assert.CollectT, mirror []admin.Resource) {
		require.Len(c, mirror, 1)
		assert.Contains(c, string(mirror[0].Resource), `"value":"3"`)
	})
}

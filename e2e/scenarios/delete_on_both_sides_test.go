package scenarios

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
)

// dropAcks holds until the proxy's faults are set again, and returns how to wait for the first.
func (e *proxiedEdge) dropAcks() (awaitDrop func()) {
	var dropped atomic.Bool
	e.proxy.Set(faultproxy.Faults{Decide: func(request *http.Request) faultproxy.Action {
		isAck := strings.Contains(request.URL.Path, "/ack")
		dropped.CompareAndSwap(false, isAck)
		return faultproxy.Action{DropRequest: isAck}
	}})
	return func() { harness.Eventually(e.t, func(c *assert.CollectT) { assert.True(c, dropped.Load()) }) }
}

func TestADeleteOnBothSidesSucceedsAndNoReplayUndoesIt(t *testing.T) {
	e := newProxiedEdge(t).connect(nil, harness.Env{"OPERATOR_LEADER_ELECTION": "false"})
	object := e.configMap("a", "1")

	awaitDrop := e.dropAcks()
	apply := e.platform.Enqueue(e.Name, harness.ApplyCommand(object))
	remove := e.platform.Enqueue(e.Name, harness.DeleteCommand(object))
	awaitDrop()
	require.NoError(t, e.Kube.Client.Delete(t.Context(), e.object(object)), "the delete must wait for the apply's ack")
	e.proxy.Set(faultproxy.Faults{})
	e.proxy.CutAll() // The new session is sent both commands again.
	require.Equal(t, protocol.OutcomeCreated, e.platform.Results(e.platform.WaitSucceeded(apply))[0].Outcome)
	require.Equal(t, protocol.OutcomeAbsent, e.platform.Results(e.platform.WaitSucceeded(remove))[0].Outcome)

	// Again, and now the operator dies with the delete's ack.
	e.platform.Apply(e.Name, object)
	awaitDrop = e.dropAcks()
	remove = e.platform.Enqueue(e.Name, harness.DeleteCommand(object))
	awaitDrop()
	e.operator.Kill()
	e.proxy.Set(faultproxy.Faults{})
	e.operator.Start()
	e.platform.WaitSucceeded(remove)

	e.platform.WaitMirrored(e.Name, "ConfigMap")
	_, err := e.get(object)
	require.True(t, apierrors.IsNotFound(err), err)
}

//go:build kind

package kind

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol/admin"
)

const (
	flowInterval = 200 * time.Millisecond
	maxFlow      = 3000
)

func testRollingRestart(t *testing.T, f *fleet) {
	before := f.platform.awaitOnline(t, local)
	f.platform.apply(t, local, namespaceManifest("flow"))
	stop, done := make(chan struct{}), make(chan flow, 1)
	go func() { done <- sendFlow(t.Context(), f.platform, stop) }()

	for _, deployment := range []string{"appbahn-platform", "appbahn-operator"} {
		f.home.kubectl(t, "rollout", "restart", "deployment/"+deployment)
		f.home.awaitRollout(t, deployment)
	}
	close(stop)
	sent := <-done
	t.Logf("%d commands were accepted; %d calls had to be repeated", len(sent.ids), sent.repeats)
	require.Greater(t, len(sent.ids), 10)

	var names []string
	for i, id := range sent.ids {
		f.platform.awaitSuccess(t, id)
		names = append(names, stepName(i))
	}
	f.platform.awaitMirrored(t, admin.ObjectFilter{Kind: "ConfigMap", Namespace: "flow"}, names...)
	require.Equal(t, strconv.Itoa(len(sent.ids)-1),
		f.home.kubectl(t, "get", "app/counter", "--namespace=flow", "--output=jsonpath={.metadata.labels.step}"))
	require.NotEqual(t, before.OperatorInstanceID, f.platform.awaitOnline(t, local).OperatorInstanceID)
	f.home.requireNoRestarts(t, "appbahn-operator")
}

type flow struct {
	ids     []string
	repeats int
}

// sendFlow enqueues steps until stop, and repeats a call that fails as a client should.
func sendFlow(ctx context.Context, p *platform, stop <-chan struct{}) (sent flow) {
	for pace := time.Tick(flowInterval); len(sent.ids) < maxFlow && ctx.Err() == nil; <-pace {
		i := len(sent.ids)
		command, err := p.Enqueue(ctx, local, step(i), admin.EnqueueOptions{IdempotencyKey: stepName(i)})
		if err != nil {
			sent.repeats++
			continue
		}
		sent.ids = append(sent.ids, command.CorrelationID)
		select {
		case <-stop:
			return sent
		default:
		}
	}
	return sent
}

// step leaves a trace of its own, and changes an App, which has to pass the
// webhook while that moves to another pod.
func step(i int) admin.CommandRequest {
	return harness.ApplyCommand(harness.ConfigMap("flow", stepName(i), "key", "value"), harness.Manifest(`
apiVersion: tunnel.appbahn.eu/v1
kind: App
metadata: {namespace: flow, name: counter, labels: {step: "%d"}}
spec: {image: %q, replicas: 0}`, i, serverImage))
}

func stepName(i int) string { return fmt.Sprintf("step-%d", i) }

package scenarios

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
)

func TestSnapshotsHoldWithThePlatformAwayAndCleanupWithTheOperatorDown(t *testing.T) {
	t.Parallel()
	g := startGuardedCluster(t)
	kubectl := func(args ...string) harness.Result {
		return g.developer.Kubectl(t, "", append(args, "-n", g.Namespace)...)
	}
	patch := func(change string, flags ...string) harness.Result {
		return kubectl(append([]string{"patch", "app/web", "--type=merge", "-p", change}, flags...)...)
	}

	// The standby starts first, so what it could have read then is out of date.
	standby := g.StartOperator(g.platform.URL, g.operator.Env())
	g.setLimits("replicas: 3")
	g.platform.CtlWithInput("baseDomain: apps.example", "config", "set", "-f", "-", "--wait").OK()
	g.platform.Apply(g.Name, harness.App(g.Namespace, "web", 2))
	require.NotContains(t, standby.Log(), "the webhook is serving")

	g.platform.Stop()
	g.operator.Stop()
	standby.WaitLog("the webhook is serving")
	g.awaitWebhook(t)
	requireWriteRefused(t, g.applyAs(t, g.developer, "api", 2), "replicas: limit 3, used 2")
	g.applyAs(t, g.developer, "api", 1).OK()
	patch(`{"spec":{"expose":true}}`).OK()
	harness.Eventually(t, func(c *assert.CollectT) {
		assert.Equal(c, "http://web."+g.Namespace+".apps.example", kubectl("get", "app/web", "-o", "jsonpath={.status.url}").Stdout)
	}, "the stored admin config is in force")

	standby.Kill()
	requireWriteRefused(t, g.applyAs(t, g.developer, "other", 0), "failed calling webhook")
	patch(`{"status":{"replicas":1}}`, "--subresource=status").OK()
	patch(`{"metadata":{"finalizers":["example.com/hold"]}}`).OK()
	kubectl("delete", "app/api", "--as=system:serviceaccount:kube-system:generic-garbage-collector", "--wait=false").OK()
	kubectl("delete", "apps", "--all", "--as=system:serviceaccount:kube-system:namespace-controller", "--wait=false").OK()
	patch(`{"metadata":{"finalizers":null}}`).OK()
	require.Empty(t, kubectl("get", "apps", "-o", "name").OK())
}

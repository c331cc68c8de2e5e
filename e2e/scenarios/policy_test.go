package scenarios

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
)

// guardedCluster has an API server of its own with the webhook, and an operator that is online.
type guardedCluster struct {
	*harness.Cluster
	platform *harness.Platform
	operator *harness.Program
	// developer is in the group that setLimits lists. RBAC allows them everything.
	developer harness.User
}

func startGuardedCluster(t *testing.T) *guardedCluster {
	kube := harness.StartKube(t)
	g := &guardedCluster{
		Cluster: kube.NewCluster(t, "edge"), platform: harness.StartPlatform(t),
		developer: kube.AddUser(t, "developer", "shop-developers", "system:masters"),
	}
	kube.InstallWebhook(t)
	harness.Eventually(t, func(c *assert.CollectT) {
		assert.Contains(c, g.applyAs(t, g.developer, "early", 1, "--dry-run=server").Stderr, "failed calling webhook")
	}, "writes are refused before there is an operator")
	g.operator = g.platform.Connect(g.Cluster, harness.Env{
		"OPERATOR_WEBHOOK_LISTEN": "127.0.0.1:0", "OPERATOR_WEBHOOK_URL": "https://127.0.0.1:0",
	})
	return g
}

func (g *guardedCluster) setLimits(limits string) {
	policy := fmt.Sprintf("environments:\n- namespace: %s\n  allowedOidcGroups: [shop-developers]\n  limits: {%s}\n", g.Namespace, limits)
	g.platform.CtlWithInput(policy, "policy", "set", "-f", "-", "--wait").OK()
}

// applyAs runs kubectl apply with an App that takes 100m and 64Mi for each replica.
func (g *guardedCluster) applyAs(t *testing.T, user harness.User, name string, replicas int, flags ...string) harness.Result {
	return user.Kubectl(t, string(harness.App(g.Namespace, name, replicas)), append([]string{"apply", "--validate=false", "-f", "-"}, flags...)...)
}

func (g *guardedCluster) awaitWebhook(t *testing.T) {
	harness.Eventually(t, func(c *assert.CollectT) {
		assert.Contains(c, g.applyAs(t, g.Kube.User, "probe", 1, "--dry-run=server").Stderr, "denied the request")
	}, "the webhook answers")
}

func requireWriteRefused(t *testing.T, result harness.Result, cause string) {
	t.Helper()
	require.NotZero(t, result.ExitCode, result.Output())
	require.Contains(t, result.Output(), cause)
}

package scenarios

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func ctlJSON[T any](t *testing.T, platform *harness.Platform, args ...string) (decoded T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(platform.Ctl(append(args, "-o", "json")...).OK()), &decoded))
	return decoded
}

func TestAChangeToTenClustersWithOnePoweredOff(t *testing.T) {
	t.Parallel()
	platform, kube := harness.StartPlatform(t, harness.OnPostgres(t)), harness.SharedKube(t)
	// One manifest names one namespace, so the ten share it.
	shared := kube.CreateNamespace(t, "fleet")
	joinToken := ctlJSON[admin.JoinToken](t, platform, "tokens", "create", "--uses", "10", "--label", "env=prod")
	settings := harness.Env{"OPERATOR_TUNNEL_JOINTOKEN": joinToken.Token, "OPERATOR_ALLOWED_NAMESPACES": shared}
	var last *harness.Program
	for i := range 10 {
		name := fmt.Sprintf("edge-%d", i)
		last = kube.NewCluster(t, name).StartOperator(platform.URL, settings)
		require.Equal(t, admin.ApprovedByJoinToken, platform.WaitOnline(name).ApprovedBy)
	}
	eleventh := kube.NewCluster(t, "eleventh").StartOperator(platform.URL, settings)
	platform.WaitCluster("eleventh", func(c *assert.CollectT, cluster *admin.Cluster) {
		assert.Equal(c, protocol.StatusPending, cluster.Status, "the token is spent")
	})
	eleventh.Stop()

	before := string(harness.ConfigMap(shared, "banner", "text", "old"))
	change := harness.WriteFile(t, "change.json", string(harness.ConfigMap(shared, "banner", "text", "new")))
	require.Contains(t, platform.CtlWithInput(before, "apply", "-f", "-", "-c", "edge-9", "--wait-ready").OK(), "banner ready")
	require.Contains(t, platform.Ctl("ping", "edge-9", "--timeout", "1m").OK(), "cluster edge-9 answered in")
	diff := platform.Ctl("diff", "-f", change, "-c", "edge-9", "--timeout", "1m")
	require.Equal(t, 7, diff.ExitCode, diff.Output())
	require.Regexp(t, `(?m)^- +text: old\n\+ +text: new$`, diff.Stdout)
	banner := &corev1.ConfigMap{}
	bannerKey := client.ObjectKey{Namespace: shared, Name: "banner"}
	require.NoError(t, kube.Client.Get(t.Context(), bannerKey, banner))
	require.Equal(t, "old", banner.Data["text"], "a diff changes nothing")

	last.Kill()
	platform.WaitOffline("edge-9")
	id := ctlJSON[admin.List[admin.Rollout]](t, platform, "apply", "-f", change, "-l", "env=prod", "--wait=false").Items[0].ID
	harness.Eventually(t, func(c *assert.CollectT) {
		rollout, err := platform.Admin.GetRollout(t.Context(), id, 0)
		require.NoError(c, err)
		assert.Equal(c, admin.Progress{Total: 10, Succeeded: 9, Waiting: 1}, rollout.Progress)
		assert.False(c, rollout.Done)
	})
	require.Regexp(t, `(?s)9 of 10 succeeded, 1 waiting.*edge-9 +Waiting \(offline\)`, platform.Ctl("rollouts", "get", id).OK())
	require.Equal(t, 3, platform.Ctl("rollouts", "watch", id, "--timeout", "1s").ExitCode)
	stale := platform.Ctl("get", "configmap", "banner", "-c", "edge-9")
	require.Regexp(t, `banner +Ready \(stale \d+[sm]`, stale.OK())
	require.Contains(t, stale.Stderr, "cluster edge-9 is offline (last seen")

	// With the others' work undone, only the cluster that returns can redo it.
	require.NoError(t, kube.Client.Delete(t.Context(), banner))
	last.Start()
	require.Contains(t, platform.Ctl("rollouts", "watch", id).OK(), "10 of 10 succeeded")
	require.NoError(t, kube.Client.Get(t.Context(), bannerKey, banner))
	require.Equal(t, "new", banner.Data["text"])
	platform.WaitMirror("edge-9", admin.ObjectFilter{Name: "banner"}, func(c *assert.CollectT, mirror []admin.Resource) {
		require.Len(c, mirror, 1)
		assert.False(c, mirror[0].Stale)
		assert.Contains(c, string(mirror[0].Resource), `"new"`)
	})
	require.Equal(t, 10, strings.Count(platform.Ctl("audit", "--actor", "join-token:"+joinToken.ID).OK(), "cluster.approve"))
}

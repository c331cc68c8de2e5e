package scenarios

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol/admin"
)

// countUp applies one version of a ConfigMap after another until the returned
// function is called, which gives their commands in order.
func countUp(t *testing.T, platform *harness.Platform, cluster *harness.Cluster) func() []*admin.Command {
	t.Helper()
	running, stop := context.WithTimeout(t.Context(), harness.Timeout)
	var commands []*admin.Command
	var group errgroup.Group
	group.Go(func() error {
		for version := 1; running.Err() == nil; version++ {
			request := harness.ApplyCommand(harness.ConfigMap(cluster.Namespace, "counter", "version", strconv.Itoa(version)))
			command, err := platform.Admin.Enqueue(t.Context(), cluster.Name, request, admin.EnqueueOptions{Wait: 20 * time.Millisecond})
			if err != nil {
				return err
			}
			commands = append(commands, command)
		}
		return nil
	})
	return func() []*admin.Command {
		stop()
		require.NoError(t, group.Wait())
		return commands
	}
}

func TestAKeyIsRotatedUnderLoad(t *testing.T) {
	t.Parallel()
	for _, approver := range []admin.Approver{admin.ApprovedByJoinToken, admin.ApprovedByLocalKey} {
		t.Run(string(approver), func(t *testing.T) {
			t.Parallel()
			cluster := harness.SharedKube(t).NewCluster(t, "edge")
			var platform *harness.Platform
			settings := harness.Env{}
			if approver == admin.ApprovedByLocalKey {
				platform = harness.StartPlatform(t, cluster.AutoApproval())
			} else {
				platform = harness.StartPlatform(t, harness.OnPostgres(t))
				settings["OPERATOR_TUNNEL_JOINTOKEN"] = ctlJSON[admin.JoinToken](t, platform, "tokens", "create").Token
			}
			operator := cluster.StartOperator(platform.URL, settings)
			fingerprints := []string{platform.WaitOnline("edge").PublicKeyFingerprint}

			finish := countUp(t, platform, cluster)
			platform.WaitMirrored("edge", "ConfigMap", "counter")
			for range 2 {
				said := platform.Ctl("clusters", "rotate-key", "edge").OK()
				now := platform.WaitOnline("edge").PublicKeyFingerprint
				require.Contains(t, said, "now uses key "+now)
				require.NotContains(t, fingerprints, now)
				fingerprints = append(fingerprints, now)
			}
			commands := finish()
			for _, command := range commands {
				platform.WaitSucceeded(command)
			}
			var counter corev1.ConfigMap
			require.NoError(t, cluster.Kube.Client.Get(t.Context(), client.ObjectKey{Namespace: cluster.Namespace, Name: "counter"}, &counter))
			require.Equal(t, strconv.Itoa(len(commands)), counter.Data["version"])

			operator.Restart()
			platform.Ping("edge")
			after := platform.WaitOnline("edge")
			require.Equal(t, fingerprints[2], after.PublicKeyFingerprint)
			require.Empty(t, after.PendingKeys)
			require.Contains(t, platform.Ctl("audit", "--actor", "operator:edge").OK(), fingerprints[2])
		})
	}
}

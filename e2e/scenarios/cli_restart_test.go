package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
)

func TestApplyOutlastsAPlatformThatIsKilled(t *testing.T) {
	t.Parallel()
	platform, cluster := harness.StartPlatform(t), harness.SharedKube(t).NewCluster(t, "edge")
	operator := platform.Connect(cluster)
	operator.Stop()
	platform.WaitOffline("edge")

	file := harness.WriteFile(t, "banner.json", string(harness.ConfigMap(cluster.Namespace, "banner", "text", "hello")))
	apply := harness.StartProgram(t, "apply", platform.CLIEnv(), harness.Binary(t, "appbahnctl"), "apply", "-f", file)
	apply.WaitLog("the command stays queued until it returns")
	platform.Kill()
	apply.WaitLog("trying again")
	unreachable := platform.Ctl("clusters", "list", "--retry-for", "0")
	require.Equal(t, 4, unreachable.ExitCode, unreachable.Output())

	platform.Start()
	operator.Start()
	require.NoError(t, apply.WaitExit())
	require.Contains(t, apply.Log(), "banner created")
}

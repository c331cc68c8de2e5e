package scenarios

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
)

func TestCAIsReplacedUnderARunningOperator(t *testing.T) {
	t.Parallel()
	first, second, third := harness.NewCertificate(t, "First CA"), harness.NewCertificate(t, "Second CA"), harness.NewCertificate(t, "Third CA")
	platform := harness.StartPlatform(t, first.PlatformEnv(t))
	config := agentConfig(t, platform, platform.URL)
	config.CAFile = harness.WriteFile(t, "ca.crt", first.CA)
	agent := connectAgent(t, config)

	require.NoError(t, os.WriteFile(config.CAFile, []byte(second.CA), 0o600))
	platform.Restart(second.PlatformEnv(t))
	platform.Ping(agentCluster)

	platform.Restart(third.PlatformEnv(t))
	harness.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, agent.Status().Cause, `issued by "CN=Third CA"`) })
	require.Equal(t, tunnel.StateConnecting, agent.Status().State)

	require.NoError(t, os.WriteFile(config.CAFile, []byte(third.CA), 0o600))
	platform.Ping(agentCluster)
}

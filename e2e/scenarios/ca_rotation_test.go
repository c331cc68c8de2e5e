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

func TestThePlatformTakesUpANewCertificateWithoutARestart(t *testing.T) {
	t.Parallel()
	first, second := harness.NewCertificate(t, "First CA"), harness.NewCertificate(t, "Second CA")
	files := first.PlatformEnv(t)
	platform := harness.StartPlatform(t, files)
	issuer := func(c require.TestingT) string {
		reply, err := platform.HTTP.Get(platform.URL + "/healthz")
		require.NoError(c, err)
		require.NoError(c, reply.Body.Close())
		return reply.TLS.PeerCertificates[0].Issuer.CommonName
	}

	require.NoError(t, os.WriteFile(files["PLATFORM_TLS_CERT_FILE"], []byte(second.Cert), 0o600))
	harness.Eventually(t, func(c *assert.CollectT) {
		assert.Equal(c, "First CA", issuer(c), "half a pair is not served")
		assert.Contains(c, platform.Log(), "Keeping the earlier TLS certificate")
	})
	require.NoError(t, os.WriteFile(files["PLATFORM_TLS_KEY_FILE"], []byte(second.Key), 0o600))
	harness.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, "Second CA", issuer(c)) })
}

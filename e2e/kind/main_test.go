//go:build kind

package kind

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// fleet is what every scenario starts from: both halves in the home cluster,
// and nothing in the remote one.
type fleet struct {
	home, remote *cluster
	platform     *platform
}

type scenarios map[string]func(*testing.T, *fleet)

func TestKind(t *testing.T) {
	f := &fleet{home: openCluster(t, ""), remote: openCluster(t, "-remote")}
	f.home.reset(t)
	f.remote.reset(t)
	f.platform = f.home.install(t, "deploy")

	// The scenarios of a stage run side by side. A failure ends the run, so
	// that the logs show the clusters as it left them.
	for _, stage := range []scenarios{
		{
			"registration": testRegistration, "heartbeat": testHeartbeat, "app": testApp,
			"image-pull": testImagePull, "resync": testResync, "remote-cluster": testRemoteCluster,
		},
		{"second-apply": testSecondApply},
		{"admission": testAdmission},
		{"goodbye": testGoodbye},
		{"rolling-restart": testRollingRestart},
		{"helm": testHelm, "reinstall": testReinstall},
	} {
		passed := t.Run("stage", func(t *testing.T) {
			for name, scenario := range stage {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					scenario(t, f)
				})
			}
		})
		require.True(t, passed)
	}
}

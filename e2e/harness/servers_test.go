package harness_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/e2e/harness/controlplane"
)

func TestACrashedPostgresRecoversWhatWasCommitted(t *testing.T) {
	server := harness.StartPostgres(t)
	before, err := pgx.Connect(t.Context(), server.URL)
	require.NoError(t, err)
	_, err = before.Exec(t.Context(), "CREATE TABLE kept AS SELECT current_setting('fsync') AS fsync")
	require.NoError(t, err)

	server.Crash()
	require.Error(t, before.Ping(t.Context()))
	require.NoError(t, server.Resume(t.Context()))
	require.Contains(t, server.Process().Log(), "automatic recovery in progress")

	after, err := pgx.Connect(t.Context(), server.URL)
	require.NoError(t, err)
	var fsync string
	require.NoError(t, after.QueryRow(t.Context(), "SELECT fsync FROM kept").Scan(&fsync))
	require.Equal(t, "on", fsync)
}

func TestAPrivateAPIServerKnowsAppsAndItsUsers(t *testing.T) {
	kube := harness.StartKube(t)
	namespace := kube.CreateNamespace(t, "shop")
	app := string(harness.App(namespace, "web", 1))

	require.Contains(t, kube.AddUser(t, "visitor").Kubectl(t, app, "create", "-f", "-").Stderr, `User "visitor" cannot create`)
	require.Equal(t, "app.tunnel.appbahn.eu/web created\n", kube.Kubectl(t, app, "create", "-f", "-").OK())
}

func TestAWrongAssetsFolderIsNamed(t *testing.T) {
	empty := t.TempDir()
	t.Setenv(controlplane.AssetsVariable, empty)
	_, err := controlplane.Assets(t.Context())
	require.ErrorContains(t, err, "KUBEBUILDER_ASSETS is "+empty+", which has no usable kube-apiserver")
}

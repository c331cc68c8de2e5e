package scenarios

import (
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// backUpDatabase copies the database of a stopped platform, and returns the
// setting that restores the copy.
func backUpDatabase(t *testing.T, platform *harness.Platform) harness.Env {
	nameIn := func(databaseURL string) string {
		parsed, err := url.Parse(databaseURL)
		require.NoError(t, err)
		return strings.TrimPrefix(parsed.Path, "/")
	}
	backup := harness.Database(t)
	connection, err := pgx.Connect(t.Context(), harness.Database(t))
	require.NoError(t, err)
	defer func() { _ = connection.Close(t.Context()) }()
	for _, statement := range []string{
		"DROP DATABASE " + nameIn(backup),
		"CREATE DATABASE " + nameIn(backup) + " TEMPLATE " + nameIn(platform.Env()["PLATFORM_DATABASE_URL"]),
	} {
		_, err := connection.Exec(t.Context(), statement)
		require.NoError(t, err)
	}
	return harness.Env{"PLATFORM_DATABASE_URL": backup}
}

func TestDatabaseRestoredFromAnOlderBackup(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t, harness.OnPostgres(t))
	cluster := harness.SharedKube(t).NewCluster(t, "restored")
	operator := platform.Connect(cluster)
	old := harness.ConfigMap(cluster.Namespace, "old", "text", "in the backup")
	platform.Apply(cluster.Name, old)
	platform.WaitMirrored(cluster.Name, "ConfigMap", "old")
	operator.Stop()
	unfinished := platform.Enqueue(cluster.Name, harness.ApplyCommand(old))
	platform.Stop()
	backup := backUpDatabase(t, platform)

	platform.Start()
	operator.Start()
	platform.Delete(cluster.Name, old)
	platform.Apply(cluster.Name, harness.ConfigMap(cluster.Namespace, "new", "text", "not in the backup"))
	platform.WaitMirrored(cluster.Name, "ConfigMap", "new")
	lost := platform.WaitSucceeded(platform.Enqueue(cluster.Name, admin.CommandRequest{Type: protocol.CommandPing}))
	config := agentConfig(t, platform, platform.URL)
	newcomer := connectAgent(t, config)

	// As the manual says. Otherwise the unfinished apply would bring the deleted object back.
	hidden := platform.StartReplica(backup)
	require.Contains(t, hidden.Ctl("commands", "cancel", "--all", "--all-clusters").OK(), unfinished.CorrelationID)
	hidden.Stop()

	platform.Restart(backup)
	after := harness.ApplyCommand(harness.ConfigMap(cluster.Namespace, "after", "text", "after the restore"))
	reused := platform.WaitSucceeded(platform.Enqueue(cluster.Name, after))
	require.LessOrEqual(t, reused.Sequence, lost.Sequence)
	platform.WaitMirrored(cluster.Name, "ConfigMap", "after", "new")

	waitAgentState(t, newcomer, tunnel.StatePending)
	platform.WaitCluster(agentCluster, func(c *assert.CollectT, seen *admin.Cluster) {
		assert.Equal(c, protocol.StatusPending, seen.Status)
	})
	_, err := platform.Admin.ApproveCluster(t.Context(), agentCluster, newcomer.Status().Fingerprint)
	require.NoError(t, err)
	platform.Ping(agentCluster)
}

package scenarios

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
)

func TestDeliveryGoesOnWhenTheListenConnectionEnds(t *testing.T) {
	t.Parallel()
	streaming := harness.StartPlatform(t, harness.OnPostgres(t), usualKeepalive)
	accepting := streaming.StartReplica()
	connectAgent(t, agentConfig(t, streaming, streaming.URL))
	connection, err := pgx.Connect(t.Context(), streaming.Env()["PLATFORM_DATABASE_URL"])
	require.NoError(t, err)
	defer func() { _ = connection.Close(t.Context()) }()

	harness.Eventually(t, func(c *assert.CollectT) {
		const listeners = `FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN %'`
		ended, err := connection.Exec(t.Context(), `SELECT pg_terminate_backend(pid) `+listeners+` AND (SELECT count(*) `+listeners+`) = 2`)
		require.NoError(c, err)
		assert.EqualValues(c, 2, ended.RowsAffected())
	})
	accepting.RequirePingWithin(agentCluster, 2*time.Second)
	streaming.WaitLog("WARN", "Wake-ups do not work")
}

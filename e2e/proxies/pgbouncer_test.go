//go:build proxies

package proxies

import (
	"cmp"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
)

func TestReplicasBehindPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	database, err := url.Parse(harness.Database(t))
	require.NoError(t, err)
	server := net.JoinHostPort(database.Hostname(), cmp.Or(database.Port(), "5432"))
	password, _ := database.User.Password()
	database.Host, database.RawQuery = harness.Address(t), "sslmode=disable"
	startPgBouncer(t, database.Host, server, database.User.Username(), password)

	streaming := harness.StartPlatform(t, harness.Env{"PLATFORM_DATABASE_URL": database.String(), "PLATFORM_KEEPALIVE_INTERVAL": ""})
	accepting := streaming.StartReplica()
	cluster := harness.SharedKube(t).NewCluster(t, "edge")
	streaming.Connect(cluster)

	accepting.RequirePingWithin(cluster.Name, 2*time.Second)
	carryMoreThanABodyLimit(t, accepting, cluster)
	streaming.WaitLog("WARN", "Wake-ups do not work")
	require.NotContains(t, streaming.Log()+accepting.Log(), "prepared statement")

	_, err = accepting.Admin.RevokeCluster(t.Context(), cluster.Name)
	require.NoError(t, err)
	streaming.WaitOffline(cluster.Name)
}

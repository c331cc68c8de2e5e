package scenarios

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/e2e/harness/process"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestReplicasRefuseWhileTheDatabaseIsDownAndThenResume(t *testing.T) {
	t.Parallel()
	database := harness.StartPostgres(t)
	streaming := harness.StartPlatform(t, harness.Env{"PLATFORM_DATABASE_URL": database.URL})
	other := streaming.StartReplica()
	cluster := harness.SharedKube(t).NewCluster(t, "edge")
	operator := streaming.Connect(cluster)
	greeting := func(name string) admin.CommandRequest {
		return harness.ApplyCommand(harness.ConfigMap(cluster.Namespace, name, "text", "hello"))
	}

	// The operator can act on this command only once its ack cannot be stored.
	operator.Freeze()
	accepted := streaming.Enqueue(cluster.Name, greeting("accepted"))
	database.Crash()
	operator.Thaw()

	retried := admin.EnqueueOptions{IdempotencyKey: "retried"}
	for _, replica := range []*harness.Platform{streaming, other} {
		_, err := replica.Admin.Enqueue(t.Context(), cluster.Name, greeting("refused"), admin.EnqueueOptions{})
		requireUnavailable(t, err)
		_, err = replica.Admin.Enqueue(t.Context(), cluster.Name, greeting("retried"), retried)
		requireUnavailable(t, err)
		_, err = replica.Admin.GetCommand(t.Context(), accepted.CorrelationID, 0)
		requireUnavailable(t, err)
		harness.Eventually(t, func(c *assert.CollectT) {
			assert.ErrorContains(c, process.AnswersOK(replica.HTTP, replica.URL+"/readyz")(t.Context()), "503")
		})
		require.NoError(t, process.AnswersOK(replica.HTTP, replica.URL+"/healthz")(t.Context()), "a restart would not help")
	}

	require.NoError(t, database.Resume(t.Context()))
	// A pool may hold more dead connections than the first good answer has flushed out.
	harness.Eventually(t, func(c *assert.CollectT) {
		for _, replica := range []*harness.Platform{streaming, other} {
			require.NoError(c, process.AnswersOK(replica.HTTP, replica.URL+"/readyz")(t.Context()))
			_, err := replica.Admin.Enqueue(t.Context(), cluster.Name, greeting("retried"), retried)
			require.NoError(c, err)
		}
		applies, err := other.Admin.ListCommands(t.Context(), cluster.Name, admin.CommandFilter{}, admin.Page{})
		require.NoError(c, err)
		var states []admin.CommandState
		for _, command := range applies.Items {
			if command.Type == protocol.CommandApply {
				states = append(states, command.State)
			}
		}
		assert.Equal(c, []admin.CommandState{admin.StateSucceeded, admin.StateSucceeded}, states)
	})
	other.WaitMirrored(cluster.Name, "ConfigMap", "accepted", "retried")
	other.WaitOnline(cluster.Name)
}

func requireUnavailable(t *testing.T, err error) {
	t.Helper()
	var problem *protocol.Problem
	require.ErrorAs(t, err, &problem)
	require.Equal(t, http.StatusServiceUnavailable, problem.Status)
	require.Equal(t, protocol.CodeUnavailable, problem.Code)
}

package scenarios

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestUnknownTypeIsUnsupportedAndUnknownFieldsAreIgnored(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t)
	cluster := harness.SharedKube(t).NewCluster(t, "older")
	platform.Connect(cluster)

	unknown := platform.Enqueue(cluster.Name, admin.CommandRequest{Type: "future.example/defragment", Payload: []byte(`{"depth":3}`)})
	later := platform.Enqueue(cluster.Name, admin.CommandRequest{
		Type:    protocol.CommandApply,
		Payload: fmt.Appendf(nil, `{"priority":"high","objects":[%s]}`, harness.ConfigMap(cluster.Namespace, "later", "text", "hello")),
	})

	require.Equal(t, protocol.OutcomeCreated, platform.Results(platform.WaitSucceeded(later))[0].Outcome)
	refused := platform.WaitFinal(unknown)
	require.Equal(t, admin.StateFailed, refused.State)
	require.Equal(t, protocol.AckUnsupported, refused.Response.Status)
}

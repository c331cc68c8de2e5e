package scenarios

import (
	"context"
	"crypto/rsa"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
	"github.com/appbahn/tunnel/protocol/token"
)

// An agent is the real tunnel client inside the test's process, for scenarios
// in which Kubernetes plays no part.
const agentCluster = "agent"

// agentConfig describes an agent that a join token approves.
func agentConfig(t *testing.T, platform *harness.Platform, url string) tunnel.Config {
	t.Helper()
	join, err := platform.Admin.CreateJoinToken(t.Context(), admin.JoinTokenRequest{Uses: 1000})
	require.NoError(t, err)
	return tunnel.Config{
		PlatformURL: url, ClusterName: agentCluster, JoinToken: join.Token, Keys: tunnel.StaticKey(newAgentKey(t)),
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
}

func newAgentKey(t *testing.T) *rsa.PrivateKey {
	t.Helper()
	key, err := token.GenerateKey()
	require.NoError(t, err)
	return key
}

func newAgent(t *testing.T, config tunnel.Config) *tunnel.Client {
	t.Helper()
	agent, err := tunnel.New(config)
	require.NoError(t, err)
	return agent
}

// runAgent returns a function that stops the agent before the test ends.
func runAgent(t *testing.T, agent *tunnel.Client) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, agent.Start(ctx)) })
	t.Cleanup(running.Wait)
	return func() { cancel(); running.Wait() }
}

func connectAgent(t *testing.T, config tunnel.Config) *tunnel.Client {
	t.Helper()
	agent := newAgent(t, config)
	runAgent(t, agent)
	waitAgentState(t, agent, tunnel.StateStreaming)
	return agent
}

func waitAgentState(t *testing.T, agent *tunnel.Client, state tunnel.State) {
	t.Helper()
	harness.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, state, agent.Status().State, agent.Status().Cause) })
}

func startFaultyPath(t *testing.T, platform *harness.Platform, faults faultproxy.Faults) *faultproxy.Proxy {
	t.Helper()
	proxy, err := faultproxy.Start(platform.URL)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	proxy.Set(faults)
	return proxy
}

func asksForCommands(r *http.Request) bool {
	return strings.HasSuffix(r.URL.Path, protocol.PathCommands)
}

func proxiedCalls(proxy *faultproxy.Proxy, route string) []faultproxy.Request {
	return slices.DeleteFunc(proxy.Requests(), func(r faultproxy.Request) bool { return !strings.HasSuffix(r.Path, route) })
}

// usualKeepalive is for a test that must not be rescued by a keepalive.
var usualKeepalive = harness.Env{"PLATFORM_KEEPALIVE_INTERVAL": protocol.DefaultKeepalive.String()}

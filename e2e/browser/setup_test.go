//go:build browser

package browser

import (
	"bytes"
	"context"
	"crypto/rsa"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
	"github.com/appbahn/tunnel/protocol/token"
)

func newKey(t *testing.T) *rsa.PrivateKey {
	t.Helper()
	key, err := token.GenerateKey()
	require.NoError(t, err)
	return key
}

func offerKey(ctx context.Context, platform *harness.Platform, name string, key *rsa.PrivateKey, join string) (protocol.ClusterStatus, error) {
	body, err := json.Marshal(protocol.RegisterRequest{ClusterName: name, PublicKey: string(token.EncodePublicKey(&key.PublicKey)), JoinToken: join})
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, platform.URL+protocol.BasePath+protocol.PathRegister, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := platform.HTTP.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode != http.StatusOK {
		return "", protocol.ReadProblem(reply)
	}
	var registered protocol.RegisterResponse
	err = json.NewDecoder(reply.Body).Decode(&registered)
	return registered.Status, err
}

// register makes a cluster that never connects: pending, or approved by a join token.
func register(t *testing.T, platform *harness.Platform, name string, key *rsa.PrivateKey, join string) protocol.ClusterStatus {
	t.Helper()
	status, err := offerKey(t.Context(), platform, name, key, join)
	require.NoError(t, err)
	return status
}

func joinToken(t *testing.T, platform *harness.Platform, uses int, labels map[string]string) string {
	t.Helper()
	created, err := platform.Admin.CreateJoinToken(t.Context(), admin.JoinTokenRequest{Uses: uses, Labels: labels})
	require.NoError(t, err)
	return created.Token
}

func adminToken(t *testing.T, platform *harness.Platform, name string, role admin.Role) string {
	t.Helper()
	created, err := platform.Admin.CreateAdminToken(t.Context(), admin.TokenRequest{Name: name, Role: role})
	require.NoError(t, err)
	return created.Token
}

// startRollout sends to all clusters if selector is empty.
func startRollout(t *testing.T, platform *harness.Platform, selector string, command admin.CommandRequest) *admin.Rollout {
	t.Helper()
	request := admin.RolloutRequest{CommandRequest: command, Selector: selector, All: selector == ""}
	rollout, err := platform.Admin.CreateRollout(t.Context(), request, admin.EnqueueOptions{})
	require.NoError(t, err)
	return rollout
}

package embedding

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/labstack/echo/v4"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// plainWriter hides Hijack, as much middleware does.
type plainWriter struct {
	http.ResponseWriter
	http.Flusher
}

func TestTheHandlersMountInAnotherServer(t *testing.T) {
	t.Parallel()
	for name, mount := range map[string]func(*platform.Platform) http.Handler{
		"echo": func(p *platform.Platform) http.Handler {
			e := echo.New()
			e.Any("/ours/*", echo.WrapHandler(http.StripPrefix("/ours", p.TunnelHandler())))
			return e
		},
		"no hijacking": func(p *platform.Platform) http.Handler {
			inner := http.StripPrefix("/ours", p.TunnelHandler())
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { inner.ServeHTTP(plainWriter{w, w.(http.Flusher)}, r) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			registry := prometheus.NewRegistry()
			h := startHost(t, platform.Config{DataDir: t.TempDir(), AdminToken: "t", Approve: approveAll, Metrics: registry}, mount)
			startOperator(t, h.url+"/ours", "edge", tunnel.StateStreaming)
			h.roundTrip(t, "edge")

			families, err := registry.Gather()
			require.NoError(t, err)
			enqueued := map[string]float64{}
			for _, family := range families {
				enqueued[family.GetName()] = family.GetMetric()[0].GetCounter().GetValue()
			}
			require.EqualValues(t, 1, enqueued["appbahn_platform_commands_enqueued_total"])
			client, err := admin.NewClient(h.url+"/ours", "t", nil)
			require.NoError(t, err)
			_, err = client.Info(t.Context())
			require.True(t, protocol.HasCode(err, protocol.CodeNoSuchRoute), "the admin API was not mounted: %v", err)
		})
	}
}

func TestOwnApprovalRuleAndAdminAuthentication(t *testing.T) {
	t.Parallel()
	h := startHost(t, platform.Config{
		DataDir: t.TempDir(), AdminToken: "built-in",
		Approve: func(_ context.Context, r platform.Registration) (bool, error) {
			return r.JoinToken == "secret-of-known", nil
		},
		AuthenticateAdmin: func(r *http.Request) (admin.Principal, error) {
			roles := map[string]admin.Role{"Bearer deployer": admin.RoleAdmin, "Bearer auditor": admin.RoleViewer}
			if role, ok := roles[r.Header.Get("Authorization")]; ok {
				return admin.Principal{Name: "sso/" + string(role), Role: role}, nil
			}
			return admin.Principal{}, errors.New("not one of ours")
		},
	}, (*platform.Platform).Handler)
	startOperator(t, h.url, "known", tunnel.StateStreaming)
	startOperator(t, h.url, "stranger", tunnel.StatePending)
	as := func(token string) *admin.Client {
		client, err := admin.NewClient(h.url, token, nil)
		require.NoError(t, err)
		return client
	}

	_, err := as("built-in").Info(t.Context())
	require.True(t, protocol.HasCode(err, protocol.CodeUnauthenticated), err)
	_, err = as("auditor").RevokeCluster(t.Context(), "known")
	require.True(t, protocol.HasCode(err, protocol.CodeForbidden), err)
	_, err = as("deployer").RevokeCluster(t.Context(), "known")
	require.NoError(t, err)
	startOperator(t, h.url, "known", tunnel.StatePending) // The rule does not lift a revocation.

	trail, err := as("auditor").ListAudit(t.Context(), admin.AuditFilter{}, admin.Page{})
	require.NoError(t, err)
	require.Len(t, trail.Items, 2)
	require.Equal(t, []string{"sso/admin", "system:rule"}, []string{trail.Items[0].Actor, trail.Items[1].Actor})
}

func TestOwnEventsArriveInOrderPastFailures(t *testing.T) {
	t.Parallel()
	const counted protocol.EventType = "acme.example/counted"
	h := startHost(t, platform.Config{DataDir: t.TempDir(), Approve: approveAll}, (*platform.Platform).Handler)
	var mu sync.Mutex
	var taken []int
	busy := true
	handle := func(_ context.Context, _ string, event number) error {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case busy:
			busy = false
			return fmt.Errorf("busy: %w", platform.ErrRetry)
		case event.N == 2:
			panic("a bug")
		case event.N == 3:
			return errors.New("refused")
		}
		taken = append(taken, event.N)
		return nil
	}
	require.NoError(t, platform.HandleEvent(h.Platform, counted, handle))
	require.ErrorContains(t, platform.HandleEvent(h.Platform, counted, handle), "already has a handler")
	require.ErrorContains(t, platform.HandleEvent(h.Platform, protocol.EventStatus, handle), "must have the form")

	client := startOperator(t, h.url, "edge", tunnel.StateStreaming)
	require.NoError(t, client.ReportCustom("acme.example/unhandled", number{}))
	for n := 1; n <= 4; n++ {
		require.NoError(t, client.ReportCustom(counted, number{N: n}))
	}
	harness.Eventually(t, func(c *assert.CollectT) {
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(c, []int{1, 4}, taken)
	})
}

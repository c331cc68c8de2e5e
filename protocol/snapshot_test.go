package protocol_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

func TestAdminConfigValidation(t *testing.T) {
	t.Parallel()
	require.NoError(t, protocol.AdminConfig{}.Validate())
	require.NoError(t, protocol.AdminConfig{BaseDomain: "apps.example", IngressClassName: "nginx"}.Validate())
	for _, domain := range []string{"Apps.example", "a..b", "*.example", "https://a.example", strings.Repeat("a.", 127) + "a"} {
		require.ErrorContains(t, protocol.AdminConfig{BaseDomain: domain}.Validate(), "baseDomain", domain)
	}
	require.ErrorContains(t, protocol.AdminConfig{IngressClassName: "a b"}.Validate(), "ingressClassName")
}

func TestQuotaRBACValidation(t *testing.T) {
	t.Parallel()
	shop := protocol.Environment{Namespace: "shop", Limits: protocol.Limits{Replicas: new(int64(0))}}
	require.NoError(t, protocol.QuotaRBAC{Environments: []protocol.Environment{shop}}.Validate())
	for want, second := range map[string]protocol.Environment{
		`environments[1]: namespace "shop" stands twice`:   shop,
		`environments[1]: namespace "" is not a DNS label`: {},
		`environments[1]: limits.memoryMb is negative`:     {Namespace: "a", Limits: protocol.Limits{MemoryMB: new(int64(-1))}},
	} {
		require.ErrorContains(t, protocol.QuotaRBAC{Environments: []protocol.Environment{shop, second}}.Validate(), want)
	}
}

func TestALimitOfZeroDiffersFromNoneOnTheWire(t *testing.T) {
	t.Parallel()
	text, err := json.Marshal(protocol.Limits{Replicas: new(int64(0))})
	require.NoError(t, err)
	require.JSONEq(t, `{"replicas":0}`, string(text))
}

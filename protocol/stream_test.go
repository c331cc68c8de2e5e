package protocol_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

func parseQuery(t *testing.T, text string) (protocol.StreamQuery, error) {
	t.Helper()
	values, err := url.ParseQuery(text)
	require.NoError(t, err)
	return protocol.ParseStreamQuery(values)
}

func TestStreamQueryRoundTrip(t *testing.T) {
	t.Parallel()
	for text, query := range map[string]protocol.StreamQuery{
		"clusterName=prod": {ClusterName: "prod"},
		"after=9&clockSkewMs=-5&clusterName=prod&clusterUid=uid&commandTypes=ping%2Cacme.example%2Fx&features=uplink" +
			"&lastAdminConfigRevision=9007199254740991&lastQuotaRbacRevision=7&minProtocolVersion=20&mode=poll" +
			"&operatorInstanceId=i&operatorVersion=7.0%2Bdev&pollCause=a+%26+b%0A&protocolVersion=30&sessionId=s": {
			ClusterName: "prod", OperatorInstanceID: "i", OperatorVersion: "7.0+dev", ProtocolVersion: 30, MinProtocolVersion: 20,
			ClusterUID: "uid", CommandTypes: []string{"ping", "acme.example/x"}, Features: []string{"uplink"},
			LastAdminConfigRevision: 1<<53 - 1, LastQuotaRBACRevision: 7, ClockSkewMs: -5,
			Poll: true, PollCause: "a & b\n", SessionID: "s", After: 9,
		},
	} {
		require.Equal(t, text, query.Values().Encode())
		parsed, err := parseQuery(t, text)
		require.NoError(t, err)
		require.Equal(t, query, parsed)
	}
}

func TestStreamQueryIgnoresWhatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	parsed, err := parseQuery(t, "clusterName=prod&future=1&after=&mode=stream&features=a,+b,,")
	require.NoError(t, err)
	require.Equal(t, protocol.StreamQuery{ClusterName: "prod", Features: []string{"a", "b"}}, parsed)
}

func TestStreamQueryNamesABadParameter(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"protocolVersion=1.0":        `protocolVersion must be an integer, not "1.0"`,
		"after=99999999999999999999": "after must be an integer",
		"mode=websocket":             `mode must be stream or poll, not "websocket"`,
	} {
		_, err := parseQuery(t, text)
		require.ErrorContains(t, err, want)
	}
}

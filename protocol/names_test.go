package protocol_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

func TestAClusterNameIsADNSLabel(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"a", "7", "eu-west-1", strings.Repeat("a", 63)} {
		require.NoError(t, protocol.ValidateClusterName(name))
	}
	for _, name := range []string{"", "Prod", "-a", "a-", "a.b", "a_b", "a\n", "a\x00", "é", strings.Repeat("a", 64)} {
		require.ErrorContains(t, protocol.ValidateClusterName(name), "not a DNS label", "%q", name)
	}
}

func TestCustomTypes(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]bool{
		"acme.example/rotate": true, "a-1/b_2.c": true,
		"ping": false, "/a": false, "a/": false, "a/b/c": false, "a_b/c": false, "A/b": false, "a/b\n": false,
		"a/" + strings.Repeat("b", 252): false,
	} {
		require.Equal(t, want, protocol.CommandType(name).IsCustom(), "%q", name)
		require.Equal(t, want, protocol.EventType(name).IsCustom(), "%q", name)
	}
}

func TestAckStatuses(t *testing.T) {
	t.Parallel()
	for status := range strings.FieldsSeq("Ok InvalidArgument PermissionDenied NotFound Conflict Unsupported Timeout InternalError") {
		require.True(t, protocol.AckStatus(status).Known(), status)
	}
	require.False(t, protocol.AckStatus("OK").Known())
	require.False(t, protocol.AckStatus("").Known())
}

func TestAnIDStaysOneSegmentOfTheAckPath(t *testing.T) {
	t.Parallel()
	require.Equal(t, "/commands/a%2Fb%3Fc/ack", protocol.AckPath("a/b?c"))
}

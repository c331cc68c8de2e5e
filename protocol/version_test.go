package protocol_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

func TestBothEndsNegotiateTheSameVersion(t *testing.T) {
	t.Parallel()
	ours := protocol.VersionRange{Min: 3, Max: 5}
	for peer, want := range map[protocol.VersionRange]int{
		{Min: 3, Max: 5}: 5, {Min: 1, Max: 4}: 4, {Min: 1, Max: 3}: 3, {Min: 5, Max: 9}: 5, {Min: 1, Max: 9}: 5,
		{Min: 1, Max: 2}: 0, {Min: 6, Max: 9}: 0, {Min: 5, Max: 4}: 0,
	} {
		for _, ends := range [][2]protocol.VersionRange{{ours, peer}, {peer, ours}} {
			version, ok := ends[0].Negotiate(ends[1])
			require.Equal(t, want != 0, ok, "%s with %s", ends[0], ends[1])
			if ok {
				require.Equal(t, want, version)
			}
		}
	}
}

func TestAnAbsentVersionMeansOne(t *testing.T) {
	t.Parallel()
	require.Equal(t, "1 to 1", protocol.PeerRange(0, 0).String())
	require.Equal(t, "1 to 4", protocol.PeerRange(0, 4).String())
	require.Equal(t, "2 to 4", protocol.PeerRange(2, 4).String())
}

func TestTheSourceSpeaksItsOwnVersion(t *testing.T) {
	t.Parallel()
	require.Positive(t, protocol.MinVersion)
	version, ok := protocol.Supported().Negotiate(protocol.Supported())
	require.True(t, ok)
	require.Equal(t, protocol.Version, version)
}

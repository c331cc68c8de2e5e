package store_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

func TestASessionOpensOnlyForTheStoredKeyAndUID(t *testing.T) {
	onBoth(t, func(t *testing.T, s *store.Store) {
		open := func(id, key, uid string) bool {
			return must(s.OpenSession(t.Context(), id, key, protocol.StreamQuery{ClusterName: "a", ClusterUID: uid, OperatorVersion: "v\x00"}))(t)
		}
		require.False(t, open("s0", "another-key", "uid"))
		require.True(t, open("s1", "key-of-a", "uid"))
		require.False(t, open("s2", "key-of-a", "copy"))
		require.True(t, open("s3", "key-of-a", ""))

		cluster := must(s.Cluster(t.Context(), "a"))(t)
		require.Equal(t, []string{"s3", "uid", "v\uFFFD"}, []string{cluster.SessionID, cluster.ClusterUID, cluster.OperatorVersion})
	})
}

func TestOnlyThePresentSessionBeatsOrEnds(t *testing.T) {
	onBoth(t, func(t *testing.T, s *store.Store) {
		ctx := t.Context()
		require.True(t, must(s.OpenSession(ctx, "new", "key-of-a", protocol.StreamQuery{ClusterName: "a", OperatorInstanceID: "pod-2"}))(t))
		opened := must(s.Cluster(ctx, "a"))(t)

		require.NoError(t, s.RecordHeartbeats(ctx, map[string]store.Heartbeat{"a": {LiveSession: "old", Delivered: 7}, "deleted": {Uplink: true}}))
		require.Equal(t, opened.LastHeartbeatAt, must(s.Cluster(ctx, "a"))(t).LastHeartbeatAt)
		require.NoError(t, s.RecordHeartbeats(ctx, map[string]store.Heartbeat{"a": {LiveSession: "new", Delivered: 3}}))
		beaten := must(s.Cluster(ctx, "a"))(t)
		require.True(t, beaten.LastHeartbeatAt.After(*opened.LastHeartbeatAt))
		require.Equal(t, opened.LastUplinkAt, beaten.LastUplinkAt)
		require.EqualValues(t, 7, beaten.DeliveredSequence)

		require.False(t, must(s.EndSession(ctx, store.SessionEnd{ClusterName: "a", SessionID: "old", InstanceID: "pod-2"}))(t))
		require.False(t, must(s.EndSession(ctx, store.SessionEnd{ClusterName: "a", InstanceID: "pod-1"}))(t))
		require.True(t, must(s.EndSession(ctx, store.SessionEnd{ClusterName: "a", InstanceID: "pod-2", Reason: "goodbye"}))(t))
		head := must(s.Heads(ctx, []string{"a", "deleted"}))(t)
		require.Len(t, head, 1)
		require.Equal(t, []string{"", "goodbye"}, []string{head["a"].SessionID, head["a"].DisconnectReason})
	})
}

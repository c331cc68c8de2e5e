package platform_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func chunk(syncID string, index int, complete bool, names ...string) protocol.FullSyncChunk {
	return protocol.FullSyncChunk{
		Type: protocol.EventFullSyncChunk, SyncSessionID: syncID, ChunkIndex: index, Complete: complete, Items: items(each(names, configMap)...),
	}
}

func TestAFullSyncRemovesOnlyOnceEveryChunkHasArrived(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o, _ := a.connected("prod")
		other, _ := a.connected("staging")
		other.report(synced(configMap("gone")))
		o.report(synced(configMap("a"), configMap("gone")))

		o.via(b).report(chunk("sync", 2, true, "c"))
		o.report(chunk("sync", 0, false, "a"))
		o.report(chunk("sync", 0, false, "a"), chunk("sync", 3, false))
		o.requireMirror("a", "c", "gone")
		require.True(t, o.cluster().LastFullSyncAt.IsZero())

		o.via(b).report(chunk("sync", 1, false, "b"))
		o.requireMirror("a", "b", "c")
		require.False(t, o.cluster().LastFullSyncAt.IsZero())
		other.requireMirror("gone")
	})
}

func TestChangesDuringAFullSyncSurviveIt(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		o.report(synced(configMap("gone"), configMap("touched")), chunk("sync", 0, false, "a", "b"), synced(configMap("touched")))
		o.report(synced(configMap("new")), deleted(configMapRef("b")))
		o.report(chunk("sync", 1, true))
		o.requireMirror("a", "new", "touched")
	})
}

func TestASyncThatWasCutShortRemovesNothing(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		o.report(synced(configMap("kept")))
		o.report(chunk("cut", 0, false, "a"))
		o = o.restarted()
		o.connect(protocol.StreamQuery{})
		o.report(chunk("another", 1, true, "b"))
		o.requireMirror("a", "b", "kept")

		o.report(chunk("empty", 0, true))
		o.requireMirror()
	})
}

func TestASyncWithARejectedChunkRemovesNothing(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		o.report(synced(configMap("kept")))
		unreadable := `{"type":"full-resource-sync-chunk","syncSessionId":"sync","chunkIndex":0,"items":"lost"}`
		require.Len(t, okAs[protocol.EventsResponse](o.postEvents(2, unreadable, chunk("sync", 1, true))).Rejected, 1)
		o.requireMirror("kept")
	})
}

func TestALateCopyOfAFinishedSyncsChunkRemovesNothing(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		o.report(chunk("sync", 0, true, "a"))
		o.report(synced(configMap("new")))
		o.postEvents(1, chunk("sync", 0, true, "a")).is(http.StatusOK)
		o.requireMirror("a", "new")
	})
}

func TestFiftyThousandObjectsSyncAcrossReplicas(t *testing.T) {
	onTwoReplicas(t, func(t *testing.T, a, b *replica) {
		const chunks, perChunk = 50, 1000
		o, _ := a.connected("prod")
		o.report(synced(configMap("gone")))
		for index := chunks - 1; index >= 0; index-- {
			names := make([]string, perChunk)
			for i := range names {
				names[i] = fmt.Sprintf("object-%05d", index*perChunk+i)
			}
			o.via([]*replica{a, b}[index%2]).report(chunk("sync", index, index == chunks-1, names...))
		}
		require.Equal(t, []string{"50000"}, a.query("SELECT count(*) FROM tunnel_resource"))
		require.Equal(t, "object-00000", must(b.admin.ListResources(b.ctx, "prod", admin.ObjectFilter{}, admin.Page{Size: 1}))(t).Items[0].Name)
	})
}

package store

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"gorm.io/gorm/clause"

	"github.com/appbahn/tunnel/platform/internal/safetext"
	"github.com/appbahn/tunnel/protocol"
)

// Report is how far a cluster's event batches have been applied.
type Report struct {
	ClusterName string `gorm:"primaryKey"`
	// Sequence counts the batches of InstanceID.
	InstanceID string
	Sequence   int64
	// Mark counts events across instances, and stamps the rows that each one writes.
	Mark           int64
	LastFullSyncAt *time.Time
}

// TableName implements gorm's Tabler.
func (Report) TableName() string { return "tunnel_report" }

// SequenceOf returns the last batch stored from an instance.
func (r *Report) SequenceOf(instanceID string) int64 {
	if r.InstanceID != instanceID {
		return 0
	}
	return r.Sequence
}

// Report returns a cluster's report, or ErrNotFound.
func (s *Store) Report(ctx context.Context, name string) (*Report, error) {
	return one[Report](s.read(ctx).Where("cluster_name = ?", name))
}

// LockReport makes the transaction the only one that applies this cluster's events.
func (s *Store) LockReport(ctx context.Context, name string) (*Report, error) {
	return one[Report](s.locking(ctx).Where("cluster_name = ?", name))
}

// SaveReport writes back a report from LockReport.
func (s *Store) SaveReport(ctx context.Context, report *Report) error {
	return s.write(ctx).Select("*").Updates(report).Error
}

// SyncChunk records that one chunk of a full sync has arrived.
type SyncChunk struct {
	ClusterName string `gorm:"primaryKey"`
	SyncID      string `gorm:"primaryKey"`
	ChunkIndex  int64  `gorm:"primaryKey;autoIncrement:false"`
	Complete    bool
	Mark        int64
}

// TableName implements gorm's Tabler.
func (SyncChunk) TableName() string { return "tunnel_sync_chunk" }

// AddSyncChunk records a chunk. If that makes its sync whole, it removes the
// resources that were not reported since the sync's first chunk, and says so.
func (s *Store) AddSyncChunk(ctx context.Context, chunk SyncChunk) (whole bool, err error) {
	if err := s.write(ctx).Clauses(clause.OnConflict{DoNothing: true}).Create(&chunk).Error; err != nil {
		return false, err
	}
	var chunks struct{ Arrived, Expected, FirstMark int64 }
	err = s.read(ctx).Raw(`SELECT count(*) FILTER (WHERE c.chunk_index <= final.chunk_index) AS arrived,
			final.chunk_index + 1 AS expected, min(c.mark) AS first_mark
		FROM (SELECT chunk_index FROM tunnel_sync_chunk WHERE cluster_name = @name AND sync_id = @id AND complete
			ORDER BY chunk_index DESC LIMIT 1) final
		JOIN tunnel_sync_chunk c ON c.cluster_name = @name AND c.sync_id = @id GROUP BY final.chunk_index`,
		sql.Named("name", chunk.ClusterName), sql.Named("id", chunk.SyncID)).Scan(&chunks).Error
	if err != nil || chunks.Expected == 0 || chunks.Arrived < chunks.Expected {
		return false, err
	}
	if err := s.write(ctx).Where("cluster_name = ? AND mark < ?", chunk.ClusterName, chunks.FirstMark).Delete(&Resource{}).Error; err != nil {
		return false, err
	}
	// Syncs that began before this one can only have been cut short.
	return true, s.write(ctx).Where("cluster_name = ? AND (sync_id = ? OR mark < ?)", chunk.ClusterName, chunk.SyncID, chunks.FirstMark).
		Delete(&SyncChunk{}).Error
}

// SpareKinds stamps the resources of these kinds with mark, as if they had
// been reported, so that the sync under way does not remove them.
func (s *Store) SpareKinds(ctx context.Context, name string, kinds []protocol.GroupKind, mark int64) error {
	if len(kinds) == 0 {
		return nil
	}
	// A whole group has no kind after the slash.
	names := make([]string, len(kinds))
	for i, kind := range kinds {
		names[i] = safetext.Clip(kind.Group, MaxNameBytes) + "/" + safetext.Clip(strings.ToLower(kind.Kind), MaxNameBytes)
	}
	return s.write(ctx).Model(&Resource{}).Where("cluster_name = ?", name).
		Where("(? OR ?)", s.oneOf("(api_group || '/' || kind)", "text", names), s.oneOf("(api_group || '/')", "text", names)).
		Update("mark", mark).Error
}

// ForgetSyncs drops a cluster's unfinished syncs.
func (s *Store) ForgetSyncs(ctx context.Context, name string) error {
	return s.write(ctx).Where("cluster_name = ?", name).Delete(&SyncChunk{}).Error
}

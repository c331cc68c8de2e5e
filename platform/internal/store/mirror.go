package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/appbahn/tunnel/platform/internal/safetext"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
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

// KeepKinds stamps the resources of these kinds with mark, as if they had
// been reported, so that the sync under way does not remove them.
func (s *Store) KeepKinds(ctx context.Context, name string, kinds []protocol.GroupKind, mark int64) error {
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

// MaxNameBytes is what is stored of a name. It keeps the four parts of a key within
// PostgreSQL's limit on an index entry.
const MaxNameBytes = 512

// ResourceKey identifies an object within a cluster, in any version of its group.
type ResourceKey struct {
	Kind      string `gorm:"primaryKey"`
	Namespace string `gorm:"primaryKey"`
	Name      string `gorm:"primaryKey"`
	APIGroup  string `gorm:"primaryKey"`
}

// Resource is a row of the mirror.
type Resource struct {
	ClusterName string `gorm:"primaryKey"`
	ResourceKey
	UID        string
	Truncated  bool
	Mark       int64
	ObservedAt time.Time
	Content    []byte
}

// PutResources adds or replaces one cluster's resources. Of two with one key the later wins.
func (s *Store) PutResources(ctx context.Context, resources []Resource) error {
	seen := make(map[ResourceKey]bool, len(resources))
	latest := make([]Resource, 0, len(resources))
	for _, resource := range slices.Backward(resources) {
		if !seen[resource.ResourceKey] {
			seen[resource.ResourceKey] = true
			latest = append(latest, resource)
		}
	}
	return insert(s.write(ctx).Clauses(clause.OnConflict{UpdateAll: true}), latest)
}

// DeleteResource removes an object, unless the mirror holds another incarnation of its name.
func (s *Store) DeleteResource(ctx context.Context, name string, key ResourceKey, uid string) error {
	_, err := s.writer.Statement.ConnPool.ExecContext(ctx, `DELETE FROM tunnel_resource
		WHERE cluster_name = $1 AND kind = $2 AND namespace = $3 AND name = $4 AND api_group = $5 AND ($6 = '' OR uid IN ('', $6))`,
		name, key.Kind, key.Namespace, key.Name, key.APIGroup, safetext.Clip(uid, MaxNameBytes))
	return err
}

// ListResources returns a cluster's mirror by kind, namespace and name.
func (s *Store) ListResources(ctx context.Context, name string, filter admin.ObjectFilter, page admin.Page) (admin.List[Resource], error) {
	return keyset[Resource, ResourceKey]{
		order: "kind, namespace, name, api_group",
		after: func(query *gorm.DB, k ResourceKey) *gorm.DB {
			return query.Where("(kind, namespace, name, api_group) > (?, ?, ?, ?)", k.Kind, k.Namespace, k.Name, k.APIGroup)
		},
		key:  func(r Resource) ResourceKey { return r.ResourceKey },
		size: func(r Resource) int { return len(r.Content) },
	}.list(matchingObjects(s.read(ctx).Model(&Resource{}), name, "kind", filter), page)
}

func matchingObjects(query *gorm.DB, name, lowerCaseKind string, filter admin.ObjectFilter) *gorm.DB {
	query = matching(query.Where("cluster_name = ?", name), lowerCaseKind, strings.ToLower(filter.Kind))
	return matching(matching(query, "namespace", filter.Namespace), "name", filter.Name)
}

// presentCapabilitiesSQL joins a report c to its cluster only while its sender is that cluster's operator.
const presentCapabilitiesSQL = "c.cluster_name = cluster.name AND c.instance_id = cluster.instance_id"

type capabilities struct {
	ClusterName string `gorm:"primaryKey"`
	InstanceID  string
	Permissions protocol.Permissions `gorm:"serializer:json"`
	BrokenKinds []protocol.Kind      `gorm:"serializer:json"`
	Truncated   bool
	Kinds       []protocol.Kind `gorm:"serializer:json"`
}

// PutCapabilities replaces a cluster's report with one from that operator instance.
func (s *Store) PutCapabilities(ctx context.Context, name, instanceID string, report protocol.Capabilities) error {
	row := capabilities{
		ClusterName: name, InstanceID: instanceID, Permissions: report.Permissions, BrokenKinds: []protocol.Kind{},
		Truncated: report.Truncated, Kinds: append([]protocol.Kind{}, report.Kinds...),
	}
	for _, kind := range report.Kinds {
		if kind.Error != "" && len(row.BrokenKinds) < admin.MaxBrokenKinds {
			row.BrokenKinds = append(row.BrokenKinds, kind)
		}
	}
	return s.write(ctx).Clauses(clause.OnConflict{UpdateAll: true}).Create(&row).Error
}

// Capabilities returns the report of a cluster's present operator, or nil if it has sent none.
func (s *Store) Capabilities(ctx context.Context, name string) (*protocol.Capabilities, error) {
	row, err := one[capabilities](s.read(ctx).Table("tunnel_capabilities c").Select("c.permissions, c.truncated, c.kinds").
		Joins("JOIN cluster ON "+presentCapabilitiesSQL).Where("cluster.name = ?", name))
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &protocol.Capabilities{Type: protocol.EventCapabilities, Permissions: row.Permissions, Kinds: row.Kinds, Truncated: row.Truncated}, nil
}

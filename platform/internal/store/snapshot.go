package store

import (
	"context"
	"errors"

	"gorm.io/gorm/clause"
)

// SnapshotKind is one of a cluster's two snapshots, named as in the admin API.
type SnapshotKind string

// The kinds of snapshot.
const (
	AdminConfig SnapshotKind = "admin-config"
	QuotaRBAC   SnapshotKind = "quota-rbac"
)

// Snapshot is the stored JSON of one kind.
type Snapshot struct {
	ClusterName string       `gorm:"primaryKey"`
	Kind        SnapshotKind `gorm:"primaryKey"`
	Revision    int64
	Content     []byte
}

// TableName implements gorm's Tabler.
func (Snapshot) TableName() string { return "tunnel_snapshot" }

// Snapshot returns the stored snapshot, or an empty one with revision 0.
func (s *Store) Snapshot(ctx context.Context, name string, kind SnapshotKind) (*Snapshot, error) {
	snapshot, err := one[Snapshot](s.read(ctx).Where("cluster_name = ? AND kind = ?", name, kind))
	if errors.Is(err, ErrNotFound) {
		return &Snapshot{ClusterName: name, Kind: kind, Content: []byte("{}")}, nil
	}
	return snapshot, err
}

// PutSnapshot replaces a snapshot, or returns ErrNotFound for an unknown
// cluster. Call it in a transaction.
func (s *Store) PutSnapshot(ctx context.Context, snapshot *Snapshot) error {
	column := "admin_config_revision"
	if snapshot.Kind == QuotaRBAC {
		column = "quota_rbac_revision"
	}
	updated := s.write(ctx).Model(&queueRow{ClusterName: snapshot.ClusterName}).Update(column, snapshot.Revision)
	if updated.Error != nil {
		return updated.Error
	}
	if updated.RowsAffected == 0 {
		return ErrNotFound
	}
	return s.write(ctx).Clauses(clause.OnConflict{UpdateAll: true}).Create(snapshot).Error
}

// SetRevisionsInForce records which snapshots the cluster obeys.
func (s *Store) SetRevisionsInForce(ctx context.Context, name string, revisions Revisions) error {
	return s.write(ctx).Select("admin_config_in_force", "quota_rbac_in_force").
		Updates(&Cluster{Name: name, AdminConfigInForce: revisions.AdminConfig, QuotaRbacInForce: revisions.QuotaRBAC}).Error
}

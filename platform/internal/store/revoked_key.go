package store

import (
	"context"
	"time"

	"gorm.io/gorm/clause"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/protocol"
)

// revokedKey is a key that only an admin may approve. It outlives its cluster.
type revokedKey struct {
	Fingerprint string `gorm:"primaryKey"`
	ClusterName string
	RevokedAt   time.Time
}

// TableName implements gorm's Tabler.
func (revokedKey) TableName() string { return "tunnel_revoked_key" }

// RevokeKeys remembers keys that a cluster had. It skips empty fingerprints.
func (s *Store) RevokeKeys(ctx context.Context, name string, fingerprints ...string) error {
	var keys []revokedKey
	for _, fingerprint := range fingerprints {
		if fingerprint != "" {
			keys = append(keys, revokedKey{Fingerprint: fingerprint, ClusterName: name, RevokedAt: dbtime.Now()})
		}
	}
	return insert(s.write(ctx).Clauses(clause.OnConflict{DoNothing: true}), keys)
}

// ReinstateKey undoes RevokeKeys for one key.
func (s *Store) ReinstateKey(ctx context.Context, fingerprint string) error {
	return s.write(ctx).Delete(&revokedKey{Fingerprint: fingerprint}).Error
}

// IsKeyRevoked reports whether RevokeKeys was given the key, or a revoked
// cluster has it. Release 0.1.0 recorded a revocation only on the cluster.
func (s *Store) IsKeyRevoked(ctx context.Context, fingerprint string) (revoked bool, err error) {
	err = s.read(ctx).Raw(`SELECT EXISTS (SELECT 1 FROM tunnel_revoked_key WHERE fingerprint = ?)
		OR EXISTS (SELECT 1 FROM cluster WHERE status = ? AND ? IN (fingerprint, retired_fingerprint))`,
		fingerprint, protocol.StatusRevoked, fingerprint).Scan(&revoked).Error
	return revoked, err
}

package store

import (
	"context"
	"time"

	"gorm.io/gorm/clause"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Cluster is a name with its key and its latest session.
type Cluster struct {
	Name            string `gorm:"primaryKey"`
	Status          protocol.ClusterStatus
	PublicKey       string
	Fingerprint     string
	NextPublicKey   string
	NextFingerprint string
	// RetiredFingerprint is the key that the last rotation replaced.
	RetiredFingerprint string
	ApprovedBy         admin.Approver
	Labels             map[string]string `gorm:"serializer:json"`
	ClusterUID         string
	CopiedUID          string
	CopiedAt           *time.Time

	// SessionID outlives a broken stream, and is cleared only on purpose.
	SessionID        string
	InstanceID       string
	Polling          bool
	PollCause        string
	DisconnectReason string
	OperatorVersion  string
	ProtocolVersion  int
	CommandTypes     string
	Features         string
	ClockSkewMs      int64
	ConnectedAt      *time.Time
	LastHeartbeatAt  *time.Time
	// LastUplinkAt is also set when a session is ended on purpose.
	LastUplinkAt       *time.Time
	DeliveredSequence  int64
	AdminConfigInForce int64
	QuotaRbacInForce   int64
	CreatedAt          time.Time
}

// TableName implements gorm's Tabler.
func (Cluster) TableName() string { return "cluster" }

// onlineSQL is Cluster.Online as a condition, with the same parameter.
const onlineSQL = "(cluster.session_id <> '' AND cluster.last_heartbeat_at > ?)"

// Online reports whether the cluster has a session with a heartbeat after since.
func (c *Cluster) Online(since time.Time) bool {
	return c.SessionID != "" && dbtime.OrZero(c.LastHeartbeatAt).After(since)
}

// Cluster returns one cluster, or ErrNotFound.
func (s *Store) Cluster(ctx context.Context, name string) (*Cluster, error) {
	return one[Cluster](s.read(ctx).Where("name = ?", name))
}

// LockCluster returns a cluster that nobody else can change until the transaction ends.
func (s *Store) LockCluster(ctx context.Context, name string) (*Cluster, error) {
	return one[Cluster](s.locking(ctx).Where("name = ?", name))
}

// LockClusterToDelete is LockCluster with the other locks of DeleteCluster, in their order.
func (s *Store) LockClusterToDelete(ctx context.Context, name string) (*Cluster, error) {
	if _, err := s.LockReport(ctx, name); err != nil {
		return nil, err
	}
	if _, err := s.LockQueues(ctx, []string{name}); err != nil {
		return nil, err
	}
	return s.LockCluster(ctx, name)
}

// SaveCluster writes back a cluster from LockCluster.
func (s *Store) SaveCluster(ctx context.Context, cluster *Cluster) error {
	return s.write(ctx).Select("*").Updates(cluster).Error
}

// CreateCluster adds a pending cluster unless the name is taken. Call it in a transaction.
func (s *Store) CreateCluster(ctx context.Context, name string) error {
	created := s.write(ctx).Clauses(clause.OnConflict{DoNothing: true}).
		Create(&Cluster{Name: name, Status: protocol.StatusPending, Labels: map[string]string{}})
	if created.Error != nil || created.RowsAffected == 0 {
		return created.Error
	}
	if err := s.write(ctx).Create(&Report{ClusterName: name}).Error; err != nil {
		return err
	}
	return s.write(ctx).Create(&Queue{ClusterName: name}).Error
}

// DeleteCluster removes all that is stored about a cluster but its audit
// trail and its revoked keys. Call it in a transaction.
func (s *Store) DeleteCluster(ctx context.Context, name string) error {
	// The first two take the locks that keep new rows out of the others.
	for _, table := range []string{
		"tunnel_report", "tunnel_queue", "tunnel_command", "tunnel_snapshot", "tunnel_resource",
		"tunnel_sync_chunk", "tunnel_event", "tunnel_admission", "tunnel_capabilities",
	} {
		if err := s.write(ctx).Exec("DELETE FROM "+table+" WHERE cluster_name = ?", name).Error; err != nil {
			return err
		}
	}
	deleted := s.write(ctx).Delete(&Cluster{Name: name})
	if deleted.Error == nil && deleted.RowsAffected == 0 {
		return ErrNotFound
	}
	if deleted.Error != nil {
		return deleted.Error
	}
	return s.write(ctx).Where("cluster_name = ?", name).Delete(&OfferedKey{}).Error
}

// KeyBelongsElsewhere reports whether the key is the approved, revoked or
// retired one of a cluster of another name.
func (s *Store) KeyBelongsElsewhere(ctx context.Context, name, fingerprint string) (bool, error) {
	var count int64
	err := s.read(ctx).Model(&Cluster{}).
		Where("? IN (fingerprint, retired_fingerprint) AND name <> ?", fingerprint, name).Count(&count).Error
	return count > 0, err
}

// Identity is the part of a cluster that a token is checked against.
type Identity struct {
	Name            string
	Status          protocol.ClusterStatus
	PublicKey       string
	Fingerprint     string
	NextPublicKey   string
	NextFingerprint string
	InstanceID      string
	ClusterUID      string
}

// Identities returns those of the named clusters that exist.
func (s *Store) Identities(ctx context.Context, names []string) (map[string]*Identity, error) {
	rows, err := s.queryAmong(ctx, `SELECT name, status, public_key, fingerprint, next_public_key,
		next_fingerprint, instance_id, cluster_uid FROM cluster WHERE name`, "text", names)
	if err != nil {
		return nil, err
	}
	identities := make(map[string]*Identity, len(names))
	return identities, eachRow(rows, func() error {
		var i Identity
		err := rows.Scan(&i.Name, &i.Status, &i.PublicKey, &i.Fingerprint, &i.NextPublicKey,
			&i.NextFingerprint, &i.InstanceID, &i.ClusterUID)
		identities[i.Name] = &i
		return err
	})
}

package store

import (
	"context"
	"strings"
	"time"

	"gorm.io/gorm"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/appbahn/tunnel/platform/internal/safetext"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// ClusterDetail is a cluster with what the admin API shows beside it.
type ClusterDetail struct {
	Cluster
	QueueDepth          int64
	AdminConfigRevision int64
	QuotaRbacRevision   int64
	LastFullSyncAt      *time.Time
	Permissions         *protocol.Permissions `gorm:"serializer:json"`
	BrokenKinds         []protocol.Kind       `gorm:"serializer:json"`
	PendingKeys         []OfferedKey          `gorm:"-"`
}

// ClusterQuery narrows a list of clusters.
type ClusterQuery struct {
	Name           string
	Search         string
	Status         protocol.ClusterStatus
	Connection     admin.Connection
	HasPendingKeys bool
	// Selector is nil for all.
	Selector    labels.Selector
	OnlineSince time.Time
}

// ListClusters returns clusters by name.
func (s *Store) ListClusters(ctx context.Context, filter ClusterQuery, page admin.Page) (list admin.List[ClusterDetail], err error) {
	err = s.atOneInstant(ctx, func(snapshot *Store) (err error) {
		list, err = snapshot.listClusters(ctx, filter, page)
		return err
	})
	return list, err
}

func (s *Store) listClusters(ctx context.Context, filter ClusterQuery, page admin.Page) (admin.List[ClusterDetail], error) {
	query := filter.apply(s.read(ctx).Table("cluster"))
	if filter.Selector != nil {
		names, err := s.ClusterNames(ctx, filter)
		if err != nil {
			return admin.List[ClusterDetail]{}, err
		}
		query = query.Where(s.oneOf("cluster.name", "text", names))
	}
	query = query.Select(`cluster.*, q.admin_config_revision, q.quota_rbac_revision, r.last_full_sync_at, c.permissions, c.broken_kinds,
		(SELECT count(*) FROM tunnel_command WHERE cluster_name = cluster.name AND state = 'Queued') AS queue_depth`).
		Joins("JOIN tunnel_queue q ON q.cluster_name = cluster.name").
		Joins("JOIN tunnel_report r ON r.cluster_name = cluster.name").
		Joins("LEFT JOIN tunnel_capabilities c ON " + presentCapabilitiesSQL)
	list, err := byColumn("cluster.name", false, func(c ClusterDetail) string { return c.Name }).list(query, page)
	if err != nil {
		return list, err
	}
	return list, s.addPendingKeys(ctx, list.Items)
}

// ClusterNames returns every match, in order.
func (s *Store) ClusterNames(ctx context.Context, filter ClusterQuery) ([]string, error) {
	type labelled struct {
		Name   string
		Labels labels.Set `gorm:"serializer:json"`
	}
	clusters, err := all[labelled](filter.apply(s.read(ctx).Table("cluster")).Select("name, labels").Order("name"))
	var names []string
	for _, cluster := range clusters {
		if filter.Selector == nil || filter.Selector.Matches(cluster.Labels) {
			names = append(names, cluster.Name)
		}
	}
	return names, err
}

func (f ClusterQuery) apply(query *gorm.DB) *gorm.DB {
	query = matching(matching(query, "cluster.name", f.Name), "cluster.status", string(f.Status))
	if f.Search != "" {
		literal := strings.NewReplacer("!", "!!", "%", "!%", "_", "!_").Replace(strings.ToLower(safetext.Clip(f.Search, MaxNameBytes)))
		query = query.Where("cluster.name LIKE ? ESCAPE '!'", "%"+literal+"%")
	}
	switch f.Connection {
	case admin.ConnectionOffline:
		query = query.Where("NOT "+onlineSQL, f.OnlineSince)
	case admin.ConnectionStreaming, admin.ConnectionPolling:
		query = query.Where(onlineSQL+" AND cluster.polling = ?", f.OnlineSince, f.Connection == admin.ConnectionPolling)
	}
	if f.HasPendingKeys {
		query = query.Where("cluster.name IN (SELECT cluster_name FROM tunnel_offered_key WHERE NOT rejected)")
	}
	return query
}

func (s *Store) addPendingKeys(ctx context.Context, clusters []ClusterDetail) error {
	names := make([]string, len(clusters))
	byName := make(map[string]*ClusterDetail, len(clusters))
	for i := range clusters {
		names[i], byName[clusters[i].Name] = clusters[i].Name, &clusters[i]
	}
	keys, err := all[OfferedKey](s.read(ctx).Omit("public_key").
		Where(s.oneOf("cluster_name", "text", names)).Where("NOT rejected").Order("first_seen_at"))
	for _, key := range keys {
		cluster := byName[key.ClusterName]
		cluster.PendingKeys = append(cluster.PendingKeys, key)
	}
	return err
}

// Fleet counts the clusters and their unfinished commands.
func (s *Store) Fleet(ctx context.Context, onlineSince time.Time) (fleet *admin.Fleet, err error) {
	err = s.atOneInstant(ctx, func(snapshot *Store) (err error) {
		fleet, err = snapshot.countFleet(ctx, onlineSince)
		return err
	})
	return fleet, err
}

func (s *Store) countFleet(ctx context.Context, onlineSince time.Time) (*admin.Fleet, error) {
	fleet := &admin.Fleet{}
	err := s.read(ctx).Raw(`SELECT count(*) AS total,
		count(*) FILTER (WHERE status = 'APPROVED') AS approved,
		count(*) FILTER (WHERE status = 'PENDING') AS pending,
		count(*) FILTER (WHERE status = 'REVOKED') AS revoked,
		count(*) FILTER (WHERE `+onlineSQL+` AND NOT polling) AS streaming,
		count(*) FILTER (WHERE `+onlineSQL+` AND polling) AS polling,
		(SELECT count(*) FROM tunnel_offered_key WHERE NOT rejected) AS pending_keys,
		(SELECT count(*) FROM tunnel_command WHERE state = 'Queued') AS queue_depth
		FROM cluster`, onlineSince, onlineSince).Scan(fleet).Error
	fleet.Offline = fleet.Approved - fleet.Streaming - fleet.Polling
	if err != nil || fleet.QueueDepth == 0 {
		return fleet, err
	}
	oldest, err := all[Command](s.read(ctx).Select("created_at").Where("state = 'Queued'").Order("created_at").Limit(1))
	if len(oldest) > 0 {
		fleet.OldestUnfinishedAt = oldest[0].CreatedAt.UTC()
	}
	return fleet, err
}

package store

import (
	"context"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/appbahn/tunnel/platform/internal/safetext"
	"github.com/appbahn/tunnel/protocol/admin"
)

// MaxNameBytes keeps the four parts of a key within PostgreSQL's limit on an index entry.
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

// TableName implements gorm's Tabler.
func (Resource) TableName() string { return "tunnel_resource" }

// PutResources adds or replaces one cluster's resources. Of two with one key the later wins.
func (s *Store) PutResources(ctx context.Context, resources []Resource) error {
	seen := make(map[ResourceKey]bool, len(resources))
	latest := make([]Resource, 0, len(resources))
	for _, resource := range slices.Backward(resources) {
		if !seen[resource.ResourceKey] {
			seen[resource.ResourceKey], latest = true, append(latest, resource)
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
	}.list(aboutObjects(s.read(ctx).Model(&Resource{}), name, "kind", filter), page)
}

func aboutObjects(query *gorm.DB, name, lowerCaseKind string, filter admin.ObjectFilter) *gorm.DB {
	query = matching(query.Where("cluster_name = ?", name), lowerCaseKind, strings.ToLower(filter.Kind))
	return matching(matching(query, "namespace", filter.Namespace), "name", filter.Name)
}

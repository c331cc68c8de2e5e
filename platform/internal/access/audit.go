package access

import (
	"context"

	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Audit returns a page of the audit trail.
func (s *Service) Audit(ctx context.Context, filter admin.AuditFilter, page admin.Page) (*admin.List[admin.AuditEntry], error) {
	rows, err := s.store.ListAudit(ctx, filter, page)
	return store.View(rows, func(row store.AuditEntry) admin.AuditEntry {
		return admin.AuditEntry{
			ID: row.ID, Time: row.CreatedAt.UTC(), Actor: row.Actor, Action: row.Action,
			ClusterName: row.ClusterName, Target: row.Target, Detail: row.Detail,
		}
	}), err
}

func (s *Service) audited(ctx context.Context, entry store.AuditEntry, change func(tx *store.Store) error) error {
	return s.store.Tx(ctx, func(tx *store.Store) error {
		if err := change(tx); err != nil {
			return err
		}
		return tx.Audit(ctx, entry)
	})
}

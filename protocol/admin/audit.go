package admin

import (
	"context"
	"time"
)

// AuditEntry records an admin's action or a change of a cluster's key. It is
// stored in the same transaction, and outlives the cluster.
type AuditEntry struct {
	ID   int64     `json:"id"`
	Time time.Time `json:"time"`
	// Actor is a [Principal]'s name, or one of system:local-key, system:rule,
	// join-token:<id> and operator:<cluster>.
	Actor string `json:"actor"`
	// Action is a noun and a verb, such as cluster.approve or command.enqueue.
	Action      string `json:"action"`
	ClusterName string `json:"clusterName,omitempty"`
	// Target is the fingerprint, id or name that was acted on.
	Target string `json:"target,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// AuditFilter narrows the audit trail. Its zero value matches all.
type AuditFilter struct {
	Actor       string
	Action      string
	ClusterName string
}

// ListAudit returns the audit trail, newest first.
func (c *Client) ListAudit(ctx context.Context, filter AuditFilter, page Page) (*List[AuditEntry], error) {
	return get[List[AuditEntry]](ctx, c, "/audit", page.query(map[string]string{
		"actor": filter.Actor, "action": filter.Action, "clusterName": filter.ClusterName,
	}))
}

package admin

import (
	"context"
	"net/http"

	"github.com/appbahn/tunnel/protocol"
)

// Usage compares an environment's limits with what the Apps in the mirror use.
type Usage struct {
	Namespace string          `json:"namespace"`
	Limits    protocol.Limits `json:"limits"`
	Used      Amounts         `json:"used"`
}

// Amounts has the units of [protocol.Limits].
type Amounts struct {
	Resources     int64 `json:"resources"`
	Replicas      int64 `json:"replicas"`
	CPUMillicores int64 `json:"cpuMillicores"`
	MemoryMB      int64 `json:"memoryMb"`
}

// GetAdminConfig returns the stored snapshot, or an empty one with revision 0.
func (c *Client) GetAdminConfig(ctx context.Context, cluster string) (*protocol.Snapshot[protocol.AdminConfig], error) {
	return get[protocol.Snapshot[protocol.AdminConfig]](ctx, c, clusterPath(cluster)+"/admin-config", nil)
}

// PutAdminConfig replaces the snapshot, which reaches the cluster before any later command.
func (c *Client) PutAdminConfig(ctx context.Context, cluster string, config protocol.AdminConfig) (*protocol.Snapshot[protocol.AdminConfig], error) {
	return call[protocol.Snapshot[protocol.AdminConfig]](ctx, c,
		request{method: http.MethodPut, path: clusterPath(cluster) + "/admin-config", body: config})
}

// GetQuotaRBAC returns the stored snapshot, or an empty one with revision 0.
func (c *Client) GetQuotaRBAC(ctx context.Context, cluster string) (*protocol.Snapshot[protocol.QuotaRBAC], error) {
	return get[protocol.Snapshot[protocol.QuotaRBAC]](ctx, c, clusterPath(cluster)+"/quota-rbac", nil)
}

// PutQuotaRBAC replaces the snapshot, which reaches the cluster before any later command.
func (c *Client) PutQuotaRBAC(ctx context.Context, cluster string, policy protocol.QuotaRBAC) (*protocol.Snapshot[protocol.QuotaRBAC], error) {
	return call[protocol.Snapshot[protocol.QuotaRBAC]](ctx, c,
		request{method: http.MethodPut, path: clusterPath(cluster) + "/quota-rbac", body: policy})
}

// GetUsage returns one item for each environment of the stored policy, in one page.
func (c *Client) GetUsage(ctx context.Context, cluster string) (*List[Usage], error) {
	return get[List[Usage]](ctx, c, clusterPath(cluster)+"/usage", nil)
}

package admin

import (
	"context"
	"net/http"
	"time"

	"github.com/appbahn/tunnel/protocol"
)

// Readiness is the verdict on a mirrored object, or on a change.
type Readiness string

// An object with no status, such as a ConfigMap, is ready once it exists.
const (
	ReadinessReady       Readiness = "Ready"
	ReadinessInProgress  Readiness = "InProgress"
	ReadinessFailed      Readiness = "Failed"
	ReadinessTerminating Readiness = "Terminating"
	ReadinessUnknown     Readiness = "Unknown"
	// ReadinessSuperseded is for a change whose object a later command has
	// changed or deleted. The mirror's objects never have it.
	ReadinessSuperseded Readiness = "Superseded"
)

// MaxUnreadyListed bounds the objects of each verdict in a rollout's list.
const MaxUnreadyListed = 20

// ChangeReadiness is the verdict on one apply in one cluster, as things are now.
type ChangeReadiness struct {
	CorrelationID string `json:"correlationId"`
	ClusterName   string `json:"clusterName"`
	// Readiness is Ready, InProgress, Failed, Superseded, or Unknown for an
	// answer that came without a result for each object.
	Readiness Readiness `json:"readiness"`
	// Message says why the change is not ready.
	Message string `json:"message,omitempty"`
	// Total and Ready count objects. They are zero until the apply has succeeded.
	Total int `json:"total"`
	Ready int `json:"ready"`
	// Objects has the worst first. For a command it lists all, and in a
	// rollout's list up to [MaxUnreadyListed] that are not ready.
	Objects []ObjectReadiness `json:"objects,omitempty"`
}

// Settled reports whether a wait for the change is over.
func (c ChangeReadiness) Settled() bool { return c.Readiness != ReadinessInProgress }

// ObjectReadiness is the verdict on one object of a change.
type ObjectReadiness struct {
	Object    protocol.ObjectRef `json:"object"`
	Readiness Readiness          `json:"readiness"`
	Message   string             `json:"message,omitempty"`
	// LastWarning is the latest about an object that is not ready, or about its pods.
	LastWarning *Event `json:"lastWarning,omitempty"`
}

// GetCommandReadiness returns the verdict on an apply once it is settled or
// wait has passed. A platform that is too old for the call answers with
// [protocol.CodeNoSuchRoute].
func (c *Client) GetCommandReadiness(ctx context.Context, id string, wait time.Duration) (*ChangeReadiness, error) {
	return call[ChangeReadiness](ctx, c, request{method: http.MethodGet, path: commandPath(id) + "/readiness", wait: wait})
}

// ListRolloutReadiness returns the verdict for each cluster of a rollout, by
// name, once all on the page are settled or wait has passed.
func (c *Client) ListRolloutReadiness(ctx context.Context, id string, filter CommandFilter, page Page, wait time.Duration) (*List[ChangeReadiness], error) {
	return call[List[ChangeReadiness]](ctx, c,
		request{method: http.MethodGet, path: rolloutPath(id) + "/readiness", query: filter.query(page), wait: wait})
}

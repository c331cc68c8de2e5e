package adminapi

import (
	"context"
	"net/http"
	"time"

	"github.com/appbahn/tunnel/platform/internal/access"
	"github.com/appbahn/tunnel/platform/internal/policy"
	"github.com/appbahn/tunnel/platform/internal/queue"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/platform/internal/web"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *API) fleet(c call) error { return web.Reply(c, a.Clusters.Fleet) }

func (a *API) listClusters(c call) error {
	pending, err := c.flag("hasPendingKeys")
	if err != nil {
		return err
	}
	filter := admin.ClusterFilter{
		Selector: c.QueryParam("selector"), Search: c.QueryParam("search"), HasPendingKeys: pending,
		Status: protocol.ClusterStatus(c.QueryParam("status")), Connection: admin.Connection(c.QueryParam("connection")),
	}
	return list(c, func(ctx context.Context, page admin.Page) (*admin.List[admin.Cluster], error) {
		return a.Clusters.List(ctx, filter, page)
	})
}

func (a *API) deleteCluster(c call) error {
	return web.ReplyEmpty(c, func(ctx context.Context) error { return a.Clusters.Delete(ctx, c.actor, c.cluster) })
}

func (a *API) revokeCluster(c call) error {
	return web.Reply(c, func(ctx context.Context) (*admin.Cluster, error) { return a.Clusters.Revoke(ctx, c.actor, c.cluster) })
}

func (a *API) approveCluster(c call) error { return a.decideOnKey(c, a.Clusters.Approve) }

func (a *API) rejectKey(c call) error { return a.decideOnKey(c, a.Clusters.Reject) }

// decideOnKey approves or rejects the key that the body names.
func (a *API) decideOnKey(c call, decide func(ctx context.Context, actor, name, fingerprint string) (*admin.Cluster, error)) error {
	request, err := web.Decode[admin.KeyRequest](c, a.Body)
	if err != nil {
		return err
	}
	return web.Reply(c, func(ctx context.Context) (*admin.Cluster, error) {
		return decide(ctx, c.actor, c.cluster, request.Fingerprint)
	})
}

func (a *API) labelCluster(c call) error {
	request, err := web.Decode[admin.LabelsRequest](c, a.Body)
	if err != nil {
		return err
	}
	return web.Reply(c, func(ctx context.Context) (*admin.Cluster, error) {
		return a.Clusters.Label(ctx, c.actor, c.cluster, request)
	})
}

// listByObject makes a route of a cluster's list that is filtered by kind, namespace and
// name.
func listByObject[T any](read func(context.Context, string, admin.ObjectFilter, admin.Page) (*admin.List[T], error)) func(call) error {
	return func(c call) error {
		filter := admin.ObjectFilter{Kind: c.QueryParam("kind"), Namespace: c.QueryParam("namespace"), Name: c.QueryParam("name")}
		return list(c, func(ctx context.Context, page admin.Page) (*admin.List[T], error) {
			return read(ctx, c.cluster, filter, page)
		})
	}
}

// putSnapshot makes a route that replaces a cluster's document.
func putSnapshot[T store.SnapshotContent](body web.Body, document policy.Document[T]) func(call) error {
	return func(c call) error {
		content, err := web.DecodeStrict[T](c, body)
		if err != nil {
			return err
		}
		return web.Reply(c, func(ctx context.Context) (*protocol.Snapshot[T], error) {
			return document.Set(ctx, c.actor, c.cluster, content)
		})
	}
}

// queueRequest returns the command that the body and headers describe, and how long to
// wait for it.
func (c call) queueRequest(body admin.CommandRequest) (request queue.Request, wait time.Duration, err error) {
	request = queue.Request{Type: body.Type, Payload: body.Payload, Actor: c.actor, IdempotencyKey: c.Request().Header.Get("Idempotency-Key")}
	if request.TTL, err = access.TTL(body.TTLSeconds); err != nil {
		return request, 0, err
	}
	wait, err = c.wait()
	return request, wait, err
}

// acceptedStatus is 200 only for a caller who asked to wait and got the result.
func acceptedStatus(wait time.Duration, final bool) int {
	if wait > 0 && final {
		return http.StatusOK
	}
	return http.StatusAccepted
}

// longPoll answers 200 with what read returns after the caller's wait, whatever state
// that is in.
func longPoll[T any](c call, read func(ctx context.Context, id string, wait time.Duration) (T, error)) error {
	wait, err := c.wait()
	if err != nil {
		return err
	}
	return web.ReplyAs(c, wait, func(ctx context.Context) (T, error) { return read(ctx, c.id(), wait) }, func(T) int { return http.StatusOK })
}

func (a *API) enqueue(c call) error {
	body, err := web.Decode[admin.CommandRequest](c, a.Body)
	if err != nil {
		return err
	}
	request, wait, err := c.queueRequest(body)
	if err != nil {
		return err
	}
	return web.ReplyAs(c, wait,
		func(ctx context.Context) (*admin.Command, error) {
			return a.Queue.Submit(ctx, c.cluster, request, wait)
		},
		func(command *admin.Command) int { return acceptedStatus(wait, command.State.Final()) })
}

func (a *API) createRollout(c call) error {
	body, err := web.Decode[admin.RolloutRequest](c, a.Body)
	if err != nil {
		return err
	}
	request, wait, err := c.queueRequest(body.CommandRequest)
	if err != nil {
		return err
	}
	return web.ReplyAs(c, wait,
		func(ctx context.Context) (*admin.Rollout, error) {
			return a.Rollouts.Create(ctx, body.Selector, body.All, request, wait)
		},
		func(rollout *admin.Rollout) int { return acceptedStatus(wait, rollout.Done) })
}

func (a *API) getCommand(c call) error { return longPoll(c, a.Queue.Get) }

func (a *API) getRollout(c call) error { return longPoll(c, a.Rollouts.Get) }

func (a *API) getCommandReadiness(c call) error { return longPoll(c, a.Readiness.OfCommand) }

func (a *API) listRolloutReadiness(c call) error {
	filter, err := c.commandFilter()
	if err != nil {
		return err
	}
	page, err := c.page()
	if err != nil {
		return err
	}
	return longPoll(c, func(ctx context.Context, id string, wait time.Duration) (*admin.List[admin.ChangeReadiness], error) {
		return a.Readiness.OfRollout(ctx, id, filter, page, wait)
	})
}

func (a *API) listCommands(c call) error { return listCommandsOf(c, c.cluster, a.Queue.List) }

func (a *API) listRolloutCommands(c call) error {
	return listCommandsOf(c, c.id(), a.Rollouts.ListCommands)
}

func listCommandsOf[Page any](c call, owner string, read func(context.Context, string, admin.CommandFilter, admin.Page) (*Page, error)) error {
	filter, err := c.commandFilter()
	if err != nil {
		return err
	}
	return list(c, func(ctx context.Context, page admin.Page) (*Page, error) { return read(ctx, owner, filter, page) })
}

func (c call) commandFilter() (filter admin.CommandFilter, err error) {
	unfinished, err := c.flag("unfinished")
	if err != nil {
		return filter, err
	}
	state, order := admin.CommandState(c.QueryParam("state")), c.QueryParam("order")
	if state != "" && state != admin.StateQueued && state != admin.StateDelivered && !state.Final() {
		return filter, refusal.Invalid("state must be Queued, Delivered, Succeeded, Failed, Expired or Cancelled, not %.40q", state)
	}
	if order != "" && order != "asc" && order != "desc" {
		return filter, refusal.Invalid("order must be asc or desc, not %.40q", order)
	}
	return admin.CommandFilter{State: state, Unfinished: unfinished, NewestFirst: order == "desc"}, nil
}

package adminapi

import (
	"context"

	"github.com/appbahn/tunnel/platform/internal/policy"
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

func (a *API) getCluster(c call) error {
	return web.Reply(c, func(ctx context.Context) (*admin.Cluster, error) { return a.Clusters.Get(ctx, c.cluster) })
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

func (a *API) usage(c call) error {
	return web.Reply(c, func(ctx context.Context) (*admin.List[admin.Usage], error) { return a.Mirror.Usage(ctx, c.cluster) })
}

func (a *API) kinds(c call) error {
	return web.Reply(c, func(ctx context.Context) (*admin.KindList, error) { return a.Mirror.Kinds(ctx, c.cluster) })
}

func getSnapshot[T store.SnapshotContent](document policy.Document[T]) func(call) error {
	return func(c call) error {
		return web.Reply(c, func(ctx context.Context) (*protocol.Snapshot[T], error) { return document.Get(ctx, c.cluster) })
	}
}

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

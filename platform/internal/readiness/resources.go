package readiness

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/paging"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
	"github.com/appbahn/tunnel/protocol/secret"
)

// Resources returns a page of a cluster's mirror, with the verdict on each object.
func (s *Service) Resources(ctx context.Context, name string, filter admin.ObjectFilter, page admin.Page) (*admin.List[admin.Resource], error) {
	owner, err := s.store.Cluster(ctx, name)
	if err != nil {
		return nil, cluster.OrNotFound(name, err)
	}
	kinds, err := LoadKinds(ctx, s.store, name, owner.Features)
	if err != nil {
		return nil, err
	}
	offline := !owner.Online(cluster.OnlineSince(s.keepalive))
	rows, err := s.store.ListResources(ctx, name, filter, page)
	return paging.Map(rows, func(row store.Resource) admin.Resource {
		resource := resourceView(row, kinds)
		if offline {
			resource.Stale, resource.StaleSince = true, dbtime.OrZero(owner.LastHeartbeatAt)
		}
		return resource
	}), err
}

func resourceView(row store.Resource, kinds Kinds) admin.Resource {
	object := Decode(row)
	verdict, stale := kinds.Judge(row.ResourceKey, object)
	// The row's columns are folded and cleaned for the index; the object has the true text.
	return admin.Resource{
		APIVersion: object.GetAPIVersion(), Kind: cmp.Or(object.GetKind(), row.Kind),
		Namespace: cmp.Or(object.GetNamespace(), row.Namespace), Name: cmp.Or(object.GetName(), row.Name),
		UID: row.UID, Generation: object.GetGeneration(), Resource: shownCopy(row, object.GetAPIVersion()), Truncated: row.Truncated,
		Readiness: verdict.Readiness, ReadinessMessage: verdict.Message, ObservedAt: row.ObservedAt.UTC(), Stale: stale,
	}
}

// shownCopy marks a copy that must not be applied. It redacts once more, since an
// earlier release stored its rows under a weaker rule.
func shownCopy(row store.Resource, apiVersion string) json.RawMessage {
	content := secret.Redact(protocol.ObjectRef{APIVersion: apiVersion, Kind: row.Kind}, row.Content)
	if row.Truncated {
		return protocol.MarkIncomplete(content)
	}
	return content
}

package mirror

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Resources returns a page of a cluster's mirror.
func (s *Service) Resources(ctx context.Context, name string, filter admin.ObjectFilter, page admin.Page) (*admin.List[admin.Resource], error) {
	owner, err := s.Store.Cluster(ctx, name)
	if err != nil {
		return nil, cluster.Named(name, err)
	}
	stale := !owner.Online(store.OnlineSince(s.Keepalive))
	rows, err := s.Store.ListResources(ctx, name, filter, page)
	return store.View(rows, func(row store.Resource) admin.Resource {
		resource := resourceView(row)
		if resource.Stale = stale; stale {
			resource.StaleSince = store.TimeOf(owner.LastHeartbeatAt)
		}
		return resource
	}), err
}

func resourceView(row store.Resource) admin.Resource {
	resource := admin.Resource{
		Kind: row.Kind, Namespace: row.Namespace, Name: row.Name, UID: row.UID, Resource: row.Content,
		Truncated: row.Truncated, ObservedAt: row.ObservedAt.UTC(), Readiness: admin.ReadinessUnknown,
	}
	// The row's columns are folded and cleaned for the index; the object has the true text.
	var object unstructured.Unstructured
	err := json.Unmarshal(row.Content, &object.Object)
	resource.APIVersion, resource.Kind = object.GetAPIVersion(), cmp.Or(object.GetKind(), row.Kind)
	resource.Namespace, resource.Name = cmp.Or(object.GetNamespace(), row.Namespace), cmp.Or(object.GetName(), row.Name)
	resource.Generation = object.GetGeneration()
	if err == nil {
		resource.Readiness, resource.ReadinessMessage = readiness(&object)
	}
	return resource
}

func readiness(object *unstructured.Unstructured) (verdict admin.Readiness, message string) {
	// kstatus trusts the shape of built-in kinds, and one odd object must not break a list.
	defer func() {
		if recover() != nil {
			verdict, message = admin.ReadinessUnknown, "the object's status is malformed"
		}
	}()
	result, err := status.Compute(object)
	if err != nil {
		return admin.ReadinessUnknown, err.Error()
	}
	switch result.Status {
	case status.CurrentStatus:
		return admin.ReadinessReady, ""
	case status.InProgressStatus:
		return admin.ReadinessInProgress, result.Message
	case status.FailedStatus:
		return admin.ReadinessFailed, result.Message
	case status.TerminatingStatus:
		return admin.ReadinessTerminating, result.Message
	default:
		return admin.ReadinessUnknown, result.Message
	}
}

// Events returns a page of a cluster's status events.
func (s *Service) Events(ctx context.Context, name string, filter admin.ObjectFilter, page admin.Page) (*admin.List[admin.Event], error) {
	if _, err := s.Store.Cluster(ctx, name); err != nil {
		return nil, cluster.Named(name, err)
	}
	rows, err := s.Store.ListEvents(ctx, name, filter, page)
	return store.View(rows, func(row store.Event) admin.Event {
		return admin.Event{
			Object: row.Object, Severity: row.Severity, Reason: row.Reason, Message: row.Message,
			Count: row.Count, FirstSeenAt: row.FirstSeenAt.UTC(), LastSeenAt: row.LastSeenAt.UTC(),
		}
	}), err
}

// Admissions returns a page of a cluster's admission decisions.
func (s *Service) Admissions(ctx context.Context, name string, filter admin.ObjectFilter, page admin.Page) (*admin.List[admin.Admission], error) {
	if _, err := s.Store.Cluster(ctx, name); err != nil {
		return nil, cluster.Named(name, err)
	}
	rows, err := s.Store.ListAdmissions(ctx, name, filter, page)
	return store.View(rows, func(row store.Admission) admin.Admission {
		return admin.Admission{
			Object: row.Object, Allowed: row.Allowed, User: row.Username,
			Operation: row.Operation, Reason: row.Reason, Time: row.CreatedAt.UTC(),
		}
	}), err
}

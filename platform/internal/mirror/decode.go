package mirror

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/appbahn/tunnel/platform/internal/jsoncheck"
	"github.com/appbahn/tunnel/platform/internal/safetext"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/secret"
)

// event is one entry of a batch, decoded before any lock is taken.
type event struct {
	// fault rejects the event. It may still store its good items, which a bad
	// one must not hold back.
	fault  error
	store  func(context.Context, *writer) error
	handle func(ctx context.Context, clusterName string) error
}

func (s *Service) decode(raw json.RawMessage) event {
	return as(raw, func(envelope protocol.CustomEvent) event {
		switch envelope.Type {
		case protocol.EventResourceSync:
			return asList(raw, resourceSync)
		case protocol.EventResourceDeleted:
			return asList(raw, resourceDeleted)
		case protocol.EventFullSyncChunk:
			return asList(raw, fullSyncChunk)
		case protocol.EventStatus:
			return as(raw, statusEvent)
		case protocol.EventAdmissionApproved:
			return as(raw, admissionApproved)
		case protocol.EventAdmissionDenied:
			return as(raw, admissionDenied)
		case protocol.EventSnapshotsInForce:
			return as(raw, snapshotsInForce)
		case protocol.EventCapabilities:
			return asList(raw, capabilities)
		}
		handler := s.handlerFor(envelope.Type)
		if handler == nil {
			return event{fault: fmt.Errorf("unknown event type %.80q", envelope.Type)}
		}
		return event{handle: func(ctx context.Context, clusterName string) error {
			return handler(ctx, clusterName, envelope.Payload)
		}}
	})
}

func as[T any](raw json.RawMessage, build func(T) event) event {
	var decoded T
	if err := json.Unmarshal(raw, &decoded); err != nil {
		return event{fault: jsoncheck.Explain(err)}
	}
	return build(decoded)
}

func asList[T any](raw json.RawMessage, build func(T) event) event {
	if err := jsoncheck.Lists(raw); err != nil {
		return event{fault: err}
	}
	return as(raw, build)
}

// KeyOf returns the key that an object is mirrored under. It is the same in
// every version of the object's group, and in any spelling of its kind.
func KeyOf(ref protocol.ObjectRef) store.ResourceKey {
	clip := func(part string) string { return safetext.Clip(part, store.MaxNameBytes) }
	return store.ResourceKey{Kind: clip(strings.ToLower(ref.Kind)), Namespace: clip(ref.Namespace), Name: clip(ref.Name), APIGroup: clip(ref.Group())}
}

// goodResources returns the rows of the well-formed items, and the first fault among the others.
func goodResources(items []protocol.ResourceItem) (resources []store.Resource, fault error) {
	for i, item := range items {
		ref, err := protocol.RefOf(item.Resource)
		if err != nil {
			fault = cmp.Or(fault, fmt.Errorf("items[%d]: %w", i, err))
			continue
		}
		resources = append(resources, store.Resource{
			ResourceKey: KeyOf(ref), UID: safetext.Clip(ref.UID, 512),
			Truncated: item.Truncated, Content: secret.Redact(ref, item.Resource),
		})
	}
	return resources, fault
}

func resourceSync(report protocol.ResourceSync) event {
	resources, fault := goodResources(report.Items)
	return event{fault: fault, store: func(ctx context.Context, w *writer) error { return w.putResources(ctx, resources) }}
}

func resourceDeleted(deleted protocol.ResourceDeleted) event {
	var fault error
	var refs []protocol.ObjectRef
	for i, ref := range deleted.Items {
		if err := ref.Validate(); err != nil {
			fault = cmp.Or(fault, fmt.Errorf("items[%d]: %w", i, err))
			continue
		}
		refs = append(refs, ref)
	}
	return event{fault: fault, store: func(ctx context.Context, w *writer) error {
		for _, ref := range refs {
			if err := w.tx.DeleteResource(ctx, w.report.ClusterName, KeyOf(ref), ref.UID); err != nil {
				return err
			}
		}
		return nil
	}}
}

func fullSyncChunk(chunk protocol.FullSyncChunk) event {
	if chunk.SyncSessionID == "" || len(chunk.SyncSessionID) > 256 || chunk.ChunkIndex < 0 || chunk.ChunkIndex >= math.MaxInt32 {
		return event{fault: errors.New("a chunk needs a syncSessionId of at most 256 bytes and a chunkIndex from 0")}
	}
	if len(chunk.CompleteExcept) > protocol.MaxKinds {
		return event{fault: fmt.Errorf("completeExcept may have %d kinds, not %d", protocol.MaxKinds, len(chunk.CompleteExcept))}
	}
	resources, fault := goodResources(chunk.Items)
	return event{fault: fault, store: func(ctx context.Context, w *writer) error {
		// A chunk with a bad item does not count, so that its sync removes nothing.
		if err := w.putResources(ctx, resources); err != nil || fault != nil {
			return err
		}
		if err := w.tx.SpareKinds(ctx, w.report.ClusterName, chunk.CompleteExcept, w.report.Mark); err != nil {
			return err
		}
		return w.addChunk(ctx, store.SyncChunk{
			SyncID: safetext.Clip(chunk.SyncSessionID, 1024), ChunkIndex: int64(chunk.ChunkIndex),
			Complete: chunk.Complete || len(chunk.CompleteExcept) > 0,
		})
	}}
}

func statusEvent(status protocol.StatusEvent) event {
	if err := status.Object.Validate(); err != nil {
		return event{fault: fmt.Errorf("object: %w", err)}
	}
	// A time from a fast clock would outlast retention and every later event.
	if now := time.Now(); status.Time.Unix() <= 0 || status.Time.After(now) {
		status.Time = now
	}
	status.Severity = cmp.Or(status.Severity, protocol.SeverityNormal)
	return event{store: func(ctx context.Context, w *writer) error {
		w.addedEvents = true
		return w.tx.AddEvent(ctx, w.report.ClusterName, status)
	}}
}

func admissionApproved(approved protocol.AdmissionApproved) event {
	ref, err := protocol.RefOf(approved.Item.Resource)
	if err != nil {
		return event{fault: fmt.Errorf("item.resource: %w", err)}
	}
	return admission(store.Admission{Object: ref, Allowed: true, Username: approved.User, Operation: approved.Operation})
}

func admissionDenied(denied protocol.AdmissionDenied) event {
	if err := denied.Object.Validate(); err != nil {
		return event{fault: fmt.Errorf("object: %w", err)}
	}
	return admission(store.Admission{Object: denied.Object, Username: denied.User, Operation: denied.Operation, Reason: denied.Reason})
}

func admission(decision store.Admission) event {
	return event{store: func(ctx context.Context, w *writer) error {
		decision.ClusterName = w.report.ClusterName
		return w.tx.AddAdmission(ctx, decision)
	}}
}

func snapshotsInForce(inForce protocol.SnapshotsInForce) event {
	return event{store: func(_ context.Context, w *writer) error {
		w.inForce = &store.Revisions{AdminConfig: inForce.AdminConfigRevision, QuotaRBAC: inForce.QuotaRBACRevision}
		return nil
	}}
}

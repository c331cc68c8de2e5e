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
	// invalid is why the event is rejected, if it is. It may still store its good
	// items, which a bad one must not hold back.
	invalid error
	// store writes a built-in event, and handle passes on one of the embedding program.
	store  func(context.Context, *writer) error
	handle func(ctx context.Context, clusterName string) error
}

// decode turns one entry of a batch into the work that it stands for.
func (s *Service) decode(raw json.RawMessage) event {
	return decodeAs(raw, func(envelope protocol.CustomEvent) event {
		switch envelope.Type {
		case protocol.EventResourceSync:
			return decodeListAs(raw, resourceSync)
		case protocol.EventResourceDeleted:
			return decodeListAs(raw, resourceDeleted)
		case protocol.EventFullSyncChunk:
			return decodeListAs(raw, fullSyncChunk)
		case protocol.EventStatus:
			return decodeAs(raw, statusEvent)
		case protocol.EventAdmissionApproved:
			return decodeAs(raw, admissionApproved)
		case protocol.EventAdmissionDenied:
			return decodeAs(raw, admissionDenied)
		case protocol.EventSnapshotsInForce:
			return decodeAs(raw, snapshotsInForce)
		case protocol.EventCapabilities:
			return decodeListAs(raw, capabilities)
		}
		handler := s.handlerFor(envelope.Type)
		if handler == nil {
			return event{invalid: fmt.Errorf("unknown event type %.80q", envelope.Type)}
		}
		return event{handle: func(ctx context.Context, clusterName string) error {
			return handler(ctx, clusterName, envelope.Payload)
		}}
	})
}

// decodeAs builds the event from raw as a T, or rejects it if it is none.
func decodeAs[T any](raw json.RawMessage, build func(T) event) event {
	var decoded T
	if err := json.Unmarshal(raw, &decoded); err != nil {
		return event{invalid: jsoncheck.Explain(err)}
	}
	return build(decoded)
}

// decodeListAs is decodeAs for an event that holds a list, whose length it bounds first.
func decodeListAs[T any](raw json.RawMessage, build func(T) event) event {
	if err := jsoncheck.Lists(raw); err != nil {
		return event{invalid: err}
	}
	return decodeAs(raw, build)
}

// KeyOf returns the key that an object is mirrored under. It is the same in
// every version of the object's group, and in any spelling of its kind.
func KeyOf(ref protocol.ObjectRef) store.ResourceKey {
	clip := func(part string) string { return safetext.Clip(part, store.MaxNameBytes) }
	return store.ResourceKey{Kind: clip(strings.ToLower(ref.Kind)), Namespace: clip(ref.Namespace), Name: clip(ref.Name), APIGroup: clip(ref.Group())}
}

// validResources returns the rows of the well-formed items, and the first error among the others.
func validResources(items []protocol.ResourceItem) (resources []store.Resource, invalid error) {
	for i, item := range items {
		ref, err := protocol.RefOf(item.Resource)
		if err != nil {
			invalid = cmp.Or(invalid, fmt.Errorf("items[%d]: %w", i, err))
			continue
		}
		resources = append(resources, store.Resource{
			ResourceKey: KeyOf(ref), UID: safetext.Clip(ref.UID, 512),
			Truncated: item.Truncated, Content: secret.Redact(ref, item.Resource),
		})
	}
	return resources, invalid
}

func resourceSync(report protocol.ResourceSync) event {
	resources, invalid := validResources(report.Items)
	return event{invalid: invalid, store: func(ctx context.Context, w *writer) error { return w.putResources(ctx, resources) }}
}

func resourceDeleted(deleted protocol.ResourceDeleted) event {
	var invalid error
	var refs []protocol.ObjectRef
	for i, ref := range deleted.Items {
		if err := ref.Validate(); err != nil {
			invalid = cmp.Or(invalid, fmt.Errorf("items[%d]: %w", i, err))
			continue
		}
		refs = append(refs, ref)
	}
	return event{invalid: invalid, store: func(ctx context.Context, w *writer) error {
		for _, ref := range refs {
			if err := w.tx.DeleteResource(ctx, w.report.ClusterName, KeyOf(ref), ref.UID); err != nil {
				return err
			}
		}
		return nil
	}}
}

// fullSyncChunk stores a chunk's objects. The chunk that makes a sync whole removes
// those that it did not list.
func fullSyncChunk(chunk protocol.FullSyncChunk) event {
	if chunk.SyncSessionID == "" || len(chunk.SyncSessionID) > 256 || chunk.ChunkIndex < 0 || chunk.ChunkIndex >= math.MaxInt32 {
		return event{invalid: errors.New("a chunk needs a syncSessionId of at most 256 bytes and a chunkIndex from 0")}
	}
	if len(chunk.CompleteExcept) > protocol.MaxKinds {
		return event{invalid: fmt.Errorf("completeExcept may have %d kinds, not %d", protocol.MaxKinds, len(chunk.CompleteExcept))}
	}
	resources, invalid := validResources(chunk.Items)
	return event{invalid: invalid, store: func(ctx context.Context, w *writer) error {
		// A chunk with a bad item does not count, so that its sync removes nothing.
		if err := w.putResources(ctx, resources); err != nil || invalid != nil {
			return err
		}
		if err := w.tx.KeepKinds(ctx, w.report.ClusterName, chunk.CompleteExcept, w.report.Mark); err != nil {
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
		return event{invalid: fmt.Errorf("object: %w", err)}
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
		return event{invalid: fmt.Errorf("item.resource: %w", err)}
	}
	return admission(store.Admission{Object: ref, Allowed: true, Username: approved.User, Operation: approved.Operation})
}

func admissionDenied(denied protocol.AdmissionDenied) event {
	if err := denied.Object.Validate(); err != nil {
		return event{invalid: fmt.Errorf("object: %w", err)}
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

// maxKindBytes bounds one kind as JSON, its error aside.
const maxKindBytes = 4 << 10

// capabilities replaces the report of what the operator may do and which kinds it
// serves.
func capabilities(report protocol.Capabilities) event {
	if len(report.Kinds) > protocol.MaxKinds {
		return event{invalid: fmt.Errorf("a report may have %d kinds, not %d", protocol.MaxKinds, len(report.Kinds))}
	}
	if jsonSize(report.Permissions) > protocol.MaxPermissionsBytes {
		return event{invalid: fmt.Errorf("permissions is longer than %d bytes", protocol.MaxPermissionsBytes)}
	}
	for i, kind := range report.Kinds {
		report.Kinds[i].Error = safetext.Clip(kind.Error, protocol.MaxKindErrorBytes)
		kind.Error = ""
		if jsonSize(kind) > maxKindBytes {
			return event{invalid: fmt.Errorf("kinds[%d] is longer than %d bytes", i, maxKindBytes)}
		}
	}
	return event{store: func(ctx context.Context, w *writer) error {
		return w.tx.PutCapabilities(ctx, w.report.ClusterName, w.report.InstanceID, report)
	}}
}

func jsonSize(value any) int {
	text, _ := json.Marshal(value) // Strings and booleans always encode.
	return len(text)
}

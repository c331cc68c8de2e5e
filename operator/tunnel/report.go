package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/appbahn/tunnel/operator/tunnel/internal/upload"
	"github.com/appbahn/tunnel/protocol"
)

// ObjectSource is the state that the platform mirrors. The client keeps only
// the names of changed objects and reads each as it builds an upload, so an
// older state never follows a newer one.
type ObjectSource interface {
	// List names every object to mirror; the platform drops all others. It may
	// block. After an error nothing is dropped, and it is called again later,
	// but see [PartialListError].
	List(ctx context.Context) ([]protocol.ObjectRef, error)
	// Get returns an object's newest manifest, with nothing secret in it. It
	// should be quick. Nil with no error reports the object as deleted, so
	// return an error when in doubt.
	Get(ctx context.Context, ref protocol.ObjectRef) (json.RawMessage, error)
}

// PartialListError is what [ObjectSource.List] returns, together with the
// objects that it could list, when only some kinds failed. The platform then
// keeps what it holds of those kinds, and takes the list as whole for all
// others. Call [Client.RequestFullSync] once they can be listed again.
//
// Where the platform does not offer this, the sync drops nothing and is retried.
type PartialListError struct {
	// Kinds are those that failed. One with no Kind stands for its whole group.
	Kinds []protocol.GroupKind
	// Err says why.
	Err error
}

// Error names the first few kinds, and the cause.
func (e *PartialListError) Error() string {
	const shown = 5
	var names []string
	for _, kind := range e.Kinds[:min(len(e.Kinds), shown)] {
		names = append(names, kind.String())
	}
	if len(e.Kinds) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(e.Kinds)-shown))
	}
	return fmt.Sprintf("cannot list %s: %v", strings.Join(names, ", "), e.Err)
}

// Unwrap returns the cause.
func (e *PartialListError) Unwrap() error { return e.Err }

// uploadSource is an ObjectSource in the uploader's types.
type uploadSource struct{ ObjectSource }

func (s uploadSource) List(ctx context.Context) (upload.Listing, error) {
	refs, err := s.ObjectSource.List(ctx)
	if partial, ok := errors.AsType[*PartialListError](err); ok && len(partial.Kinds) > 0 {
		return upload.Listing{Refs: refs, FailedKinds: partial.Kinds, Failure: partial}, nil
	}
	return upload.Listing{Refs: refs}, err
}

// ObjectChanged notes that an object of [Config.Objects] was created, changed
// or deleted. Like the Report methods, it never blocks and works before
// [Client.Start].
func (c *Client) ObjectChanged(ref protocol.ObjectRef) { c.uploader.ObjectChanged(ref) }

// CapabilitiesChanged notes that [Config.Capabilities] may have something new
// to say. The new report reaches the platform ahead of any object that is read
// after this call. It never blocks, and works before [Client.Start].
func (c *Client) CapabilitiesChanged() { c.uploader.CapabilitiesChanged() }

// RequestFullSync sends all of [Config.Objects] again. The client does so by
// itself at start, now and then, and when the platform has lost something.
func (c *Client) RequestFullSync() { c.uploader.RequestFullSync() }

// ReportStatus queues a condition change or a warning, and fills in its type.
// Events wait in bounded memory: in a long outage the oldest are dropped.
func (c *Client) ReportStatus(event protocol.StatusEvent) {
	if event.Time.IsZero() {
		event.Time = c.platform.Now()
	}
	c.uploader.ReportStatus(event)
}

// ReportApproval queues an audit record of an allowed write. Status events
// cannot crowd it out.
func (c *Client) ReportApproval(event protocol.AdmissionApproved) { c.uploader.ReportApproval(event) }

// ReportDenial queues an audit record of a refused write.
func (c *Client) ReportDenial(event protocol.AdmissionDenied) { c.uploader.ReportDenial(event) }

// ReportCustom queues an extension's event, such as acme.example/backup-done,
// with its payload as JSON. It fails if that does not fit in one upload. An
// event that is still queued when the process dies is lost.
func (c *Client) ReportCustom(eventType protocol.EventType, payload any) error {
	if !eventType.IsCustom() {
		return fmt.Errorf("cannot report %q: a custom event type looks like acme.example/backup-done", eventType)
	}
	encoded, err := json.Marshal(payload)
	if err != nil {
		return fmt.Errorf("encode the payload of %s: %w", eventType, err)
	}
	return c.uploader.ReportCustom(protocol.CustomEvent{Type: eventType, Payload: encoded})
}

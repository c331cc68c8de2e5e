package tunnel

import (
	"context"
	"errors"
	"fmt"

	"github.com/appbahn/tunnel/protocol"
)

// readChanges fills an upload with the present state of changed objects.
func (u *uploader) readChanges(ctx context.Context) *upload {
	changes := u.newUpload()
	var failure error
	// Objects that are marked meanwhile wait, so that none is in here twice.
	for range u.outbox.changedCount() {
		ref := u.outbox.takeChanged()
		e, err := u.readObject(ctx, ref)
		if err != nil {
			failure = err
			u.outbox.markChanged(ref)
		} else if !changes.add(e) {
			u.outbox.putFirst(ref)
			break
		}
	}
	if failure != nil && !u.sourceFailed && !errors.Is(failure, context.Canceled) {
		u.log.Warn("cannot read a changed object", "error", failure)
	}
	u.sourceFailed = failure != nil && len(changes.entries) == 0
	return changes
}

func (c *Client) readObject(ctx context.Context, ref protocol.ObjectRef) (entry, error) {
	e := entry{kind: entryObject, ref: ref}
	err := c.guard(func() (err error) {
		e.data, err = c.config.Objects.Get(ctx, ref)
		return err
	})
	switch limit := c.config.MaxUploadBytes - envelopeBytes - entryOverhead; {
	case err != nil:
		return e, fmt.Errorf("%s: %w", ref, err)
	case len(e.data) == 0:
		e.kind, e.data = entryDeleted, mustEncode(ref)
	case len(e.data) > limit:
		e.data, e.truncated = truncate(ref, e.data, limit), true
	}
	return e, nil
}

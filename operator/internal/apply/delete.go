package apply

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/appbahn/tunnel/protocol"
)

// deleteStep deletes one object on condition that it is as it was read. It does
// not wait for finalizers; an apply that follows it does.
func (e *Engine) deleteStep(ctx context.Context, attempt attempt, t *target) error {
	// Any version will do, also when the one that was applied is no longer served.
	resource, err := e.resolve(attempt, t, t.kind.GroupKind().WithVersion(""))
	if errors.Is(err, errUnknownKind) {
		t.Outcome = protocol.OutcomeAbsent
		return nil
	}
	if err != nil {
		return err
	}
	client := e.client(resource, t)
	before := state(e.config.LastSeen(t.ObjectRef))
	if !attempt.first || !before.exists() || !t.matchesUID(before) {
		before, err = e.readForDelete(ctx, t, client)
		if err != nil || t.done() {
			return err
		}
	}
	if err := e.fence(ctx); err != nil {
		return err
	}
	err = client.Delete(ctx, t.Name, metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &before.UID, ResourceVersion: &before.ResourceVersion},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	switch {
	case err == nil:
		t.Outcome, t.UID = protocol.OutcomeDeleted, string(before.UID)
	case isAbsent(err):
		t.Outcome = protocol.OutcomeAbsent
	default:
		return err
	}
	return nil
}

// matchesUID is false if the reference names another object that once had this name.
func (t *target) matchesUID(s state) bool { return t.UID == "" || t.UID == string(s.UID) }

// readForDelete reads the object, and checks that it is the owner's. It sets
// the Outcome if there is nothing left to do.
func (e *Engine) readForDelete(ctx context.Context, t *target, client metadata.ResourceInterface) (state, error) {
	live, err := client.Get(ctx, t.Name, metav1.GetOptions{})
	switch {
	case isAbsent(err), err == nil && !t.matchesUID(state(live.ObjectMeta)):
		t.Outcome = protocol.OutcomeAbsent
		return state{}, nil
	case err != nil:
		return state{}, err
	case !e.owner.Owns(t.kind.GroupKind(), live):
		return state{}, e.notOwned()
	case live.DeletionTimestamp != nil:
		t.Outcome, t.UID = protocol.OutcomeDeleted, string(live.UID)
	}
	return state(live.ObjectMeta), nil
}

// Package lease elects the one pod that runs the tunnel, and fences the others.
// Election alone does not stop a pod that froze while it led.
package lease

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"

	"github.com/appbahn/tunnel/operator/internal/fresh"
	"github.com/appbahn/tunnel/operator/tunnel"
)

const checkTimeout = 10 * time.Second

// ErrLost is final: this process must not write again.
var ErrLost = fmt.Errorf("another operator has taken over the Lease: %w", tunnel.ErrAbandon)

var errStandby = errors.New("this operator does not hold the Lease yet")

// Lease is a lock for leader election whose holder can check that it still holds.
type Lease struct {
	resourcelock.LeaseLock
	holder *fresh.Reader[string]
	// acquired turns true once this process has taken the Lease.
	acquired atomic.Bool
	// heldByOther is whether the elector's last read showed another holder.
	heldByOther atomic.Bool
	// lost ends, by markLost, once another holder has been seen.
	lost     context.Context
	markLost context.CancelFunc
}

// New returns a lock that is not held yet. No other process may ever have used the identity.
func New(client coordinationv1.LeasesGetter, namespace, name, identity string) *Lease {
	l := &Lease{
		LeaseLock: resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: name},
			Client:     client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
		},
	}
	l.lost, l.markLost = context.WithCancel(context.Background())
	l.holder = fresh.NewReader(checkTimeout, l.readHolder)
	return l
}

// Check returns nil if this process held the Lease at some moment after the
// call began. What it read before that moment, no later leader had yet changed.
func (l *Lease) Check(ctx context.Context) error {
	if l.lost.Err() != nil {
		return ErrLost
	}
	acquired := l.acquired.Load()
	holder, err := l.holder.Read(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return errors.New("the operator's Lease is missing") // The next renewal creates it.
	case err != nil:
		return fmt.Errorf("read the operator's Lease: %w", err)
	case holder == l.Identity():
		return nil
	case !acquired:
		return errStandby
	}
	l.markLost()
	return ErrLost
}

func (l *Lease) readHolder(ctx context.Context) (string, error) {
	lease, err := l.Client.Leases(l.LeaseMeta.Namespace).Get(ctx, l.LeaseMeta.Name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return ptr.Deref(lease.Spec.HolderIdentity, ""), nil
}

// Get reads the Lease for the elector, and counts it as lost if another holds it.
// The elector alone would go on leading until its renew deadline, and keep
// taking the stream from the new leader.
func (l *Lease) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	acquired := l.acquired.Load()
	record, raw, err := l.LeaseLock.Get(ctx)
	heldByOther := err == nil && record.HolderIdentity != l.Identity()
	l.heldByOther.Store(heldByOther)
	if acquired && heldByOther {
		l.markLost()
	}
	return record, raw, err
}

// Update writes the Lease for the elector. It skips the release that the elector
// makes as it stops, if a successor has taken the Lease.
func (l *Lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if record.HolderIdentity == "" && l.heldByOther.Load() {
		return nil
	}
	return l.recordWrite(record, l.LeaseLock.Update(ctx, record))
}

// Create writes a new Lease for the elector.
func (l *Lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.recordWrite(record, l.LeaseLock.Create(ctx, record))
}

func (l *Lease) recordWrite(record resourcelock.LeaderElectionRecord, err error) error {
	if err == nil && record.HolderIdentity == l.Identity() {
		l.acquired.Store(true)
	}
	return err
}

// Start runs once elected. It stops the Manager as soon as the Lease is known to be lost.
func (l *Lease) Start(ctx context.Context) error {
	select {
	case <-l.lost.Done():
		return ErrLost
	case <-ctx.Done():
		return nil
	}
}

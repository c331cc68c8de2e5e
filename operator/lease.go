package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/appbahn/tunnel/operator/internal/lease"
)

// DefaultLeaseDuration is how long a standby waits for a leader that died without releasing its Lease.
const DefaultLeaseDuration = 15 * time.Second

// maxRetryPeriod keeps a long Lease from slowing an orderly handover.
const maxRetryPeriod = 2 * time.Second

// Lease is the lock of a Manager's leader election, in a form that can be checked.
type Lease struct{ lock *lease.Lease }

// ElectLeader turns on leader election in options, before they are given to
// manager.New, on the Lease that LeaderElectionNamespace and LeaderElectionID
// name. The Lease is released once every runnable has stopped, so the program
// must exit when the Manager's Start returns.
func ElectLeader(config *rest.Config, options *manager.Options) (*Lease, error) {
	if options.LeaderElectionNamespace == "" || options.LeaderElectionID == "" {
		return nil, errors.New("leader election needs LeaderElectionNamespace and LeaderElectionID")
	}
	duration := ptr.Deref(options.LeaseDuration, DefaultLeaseDuration)
	if duration < time.Second || duration%time.Second != 0 {
		return nil, fmt.Errorf("a Lease lasts a whole number of seconds, at least one, and not %s", duration)
	}
	options.LeaseDuration = &duration
	options.RenewDeadline = cmp.Or(options.RenewDeadline, new(duration*2/3))
	options.RetryPeriod = cmp.Or(options.RetryPeriod, new(min(duration*2/15, maxRetryPeriod)))

	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter = -1, nil
	config.Timeout = max(*options.RenewDeadline/2, time.Second) // One hung request must not cost the lead.
	client, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("make the client for leader election: %w", err)
	}
	host, _ := os.Hostname() // Only for people who read the Lease.
	lock := lease.New(client, options.LeaderElectionNamespace, options.LeaderElectionID, host+"_"+string(uuid.NewUUID()))
	options.LeaderElection, options.LeaderElectionReleaseOnCancel = true, true
	options.LeaderElectionResourceLockInterface = lock
	return &Lease{lock: lock}, nil
}

// Check asks the API server whether this process still leads. To fence a write
// of your own: read the object, call Check, and write on condition of the
// resourceVersion that you read. Once the lead is lost, the error wraps
// tunnel.ErrAbandon, so a handler that returns it leaves its command to the next
// leader. A standby gets an error too. On a nil Lease it returns nil.
func (l *Lease) Check(ctx context.Context) error {
	if l == nil {
		return nil
	}
	return l.lock.Check(ctx)
}

func (l *Lease) addTo(mgr manager.Manager) error {
	if l == nil {
		return nil
	}
	return mgr.Add(l.lock)
}

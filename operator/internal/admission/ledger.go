package admission

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/appbahn/tunnel/protocol"
)

// ledger admits one write at a time in each namespace. It says yes from memory
// where it can, and says no only after a fresh list.
type ledger struct {
	list func(ctx context.Context, namespace string) (holdings, error)
	ttl  time.Duration
	now  func() time.Time

	mu       sync.Mutex
	accounts map[string]*sharedAccount
}

type sharedAccount struct {
	account
	turn sync.Mutex
	// users is guarded by the ledger's mutex.
	users int
}

func newLedger(list func(context.Context, string) (holdings, error), ttl time.Duration) *ledger {
	return &ledger{list: list, ttl: ttl, now: time.Now, accounts: map[string]*sharedAccount{}}
}

// open returns a namespace's account for the caller alone, until it calls done.
func (l *ledger) open(namespace string) (a *account, done func()) {
	l.mu.Lock()
	shared := l.accounts[namespace]
	if shared == nil {
		shared = &sharedAccount{account: account{watched: holdings{}}}
		l.accounts[namespace] = shared
	}
	shared.users++
	l.mu.Unlock()

	shared.turn.Lock()
	return &shared.account, func() {
		defer shared.turn.Unlock()
		l.mu.Lock()
		defer l.mu.Unlock()
		if shared.users--; shared.users == 0 && len(shared.watched) == 0 && len(shared.reserved) == 0 {
			delete(l.accounts, namespace)
		}
	}
}

func (l *ledger) admit(ctx context.Context, c claim, limits protocol.Limits) error {
	if c.has.covers(c.wants) {
		return nil
	}
	if err := checkNamed(c, limits); err != nil {
		return err
	}
	a, done := l.open(c.namespace)
	defer done()
	if err := l.check(ctx, a, c, limits); err != nil {
		return err
	}
	// Reserved with no limit too, since one may arrive before the watch shows this write.
	if r := (reservation{c, l.now().Add(l.ttl)}); !c.dryRun && !r.settledIn(a.watched) {
		a.reserved = append(a.reserved, r)
	}
	return nil
}

func (l *ledger) check(ctx context.Context, a *account, c claim, limits protocol.Limits) error {
	if limits == (protocol.Limits{}) || a.audited && checkLimits(c, a.usageBeside(c.name, a.watched), limits) == nil {
		return nil
	}
	fresh, err := l.audit(ctx, a, c.namespace)
	if err != nil {
		return err
	}
	return checkLimits(c, a.usageBeside(c.name, fresh), limits)
}

func (l *ledger) audit(ctx context.Context, a *account, namespace string) (holdings, error) {
	listedAt := l.now()
	fresh, err := l.list(ctx, namespace)
	if err == nil {
		a.audit(fresh, listedAt)
	}
	return fresh, err
}

// sweepUntilDone frees the memory of writes that never landed, in namespaces
// where no later request does so.
func (l *ledger) sweepUntilDone(ctx context.Context) {
	wait.UntilWithContext(ctx, l.sweep, l.ttl)
}

func (l *ledger) sweep(ctx context.Context) {
	l.mu.Lock()
	namespaces := slices.Collect(maps.Keys(l.accounts))
	l.mu.Unlock()
	for _, namespace := range namespaces {
		a, done := l.open(namespace)
		if len(a.reserved) > 0 && a.reserved[0].expires.Before(l.now()) {
			// After a failure the reservations stay, which is safe, until the next sweep.
			_, _ = l.audit(ctx, a, namespace)
		}
		done()
	}
}

package admission

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// claim is what one write asks of its namespace's quota.
type claim struct {
	namespace, name string
	uid             types.UID
	// replaces is the resourceVersion that an update needs to find, and empty for a create.
	replaces   string
	has, wants amounts
	dryRun     bool
}

func (c claim) grows(m measure) bool { return c.wants[m] > c.has[m] }

// holding is what one stored App takes.
type holding struct {
	uid     types.UID
	version string
	amounts amounts
}

// holdings is one view of a namespace, by the Apps' names.
type holdings map[string]holding

// reservation stands in for an admitted write until its fate is known.
type reservation struct {
	claim
	expires time.Time
}

// settledIn reports whether view shows the write stored, or overtaken so that it never will be.
func (r reservation) settledIn(view holdings) bool {
	stored, found := view[r.name]
	if !found || stored.uid != r.uid {
		return false
	}
	if r.replaces == "" {
		return true
	}
	order, err := resourceversion.CompareResourceVersion(stored.version, r.replaces)
	return err == nil && order > 0
}

// account is one namespace. Its watched holdings and its reservations together
// never come to less than the truth, however far the watch lags.
type account struct {
	watched  holdings
	reserved []reservation
	// audited is false until a fresh list has shown that the watch has caught
	// up with what an earlier leader admitted.
	audited bool
}

func (a *account) observe(name string, stored holding) {
	a.watched[name] = stored
	a.release(func(r reservation) bool { return r.settledIn(a.watched) })
}

func (a *account) forget(name string, uid types.UID) {
	if a.watched[name].uid == uid {
		delete(a.watched, name)
	}
	a.release(func(r reservation) bool { return r.uid == uid })
}

// audit checks the account against a list that was asked for at listedAt.
func (a *account) audit(fresh holdings, listedAt time.Time) {
	// One that was stored stays until the watch shows it too.
	a.release(func(r reservation) bool { return r.expires.Before(listedAt) && !r.settledIn(fresh) })
	assumed := a.assumed(a.watched)
	a.audited = true
	for name, stored := range fresh {
		a.audited = a.audited && assumed[name].covers(stored.amounts)
	}
}

func (a *account) release(done func(reservation) bool) {
	a.reserved = slices.DeleteFunc(a.reserved, done)
}

// assumed is the most that each App may come to take.
func (a *account) assumed(view holdings) map[string]amounts {
	most := make(map[string]amounts, len(view))
	for name, stored := range view {
		most[name] = stored.amounts
	}
	for _, r := range a.reserved {
		if !r.settledIn(view) {
			most[r.name] = most[r.name].atLeast(r.wants)
		}
	}
	return most
}

// usageBeside leaves out one App, since of its racing writes only one can be the last.
func (a *account) usageBeside(name string, view holdings) usage {
	var u usage
	for other, most := range a.assumed(view) {
		if other != name {
			u.stored, u.total = u.stored.plus(view[other].amounts), u.total.plus(most)
		}
	}
	return u
}

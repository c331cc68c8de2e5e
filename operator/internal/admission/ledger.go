package admission

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/quota"
)

// ledger admits one write at a time in each namespace. It says yes from memory
// where it can, and says no only after a fresh list.
type ledger struct {
	list func(ctx context.Context, namespace string) (storedApps, error)
	ttl  time.Duration
	now  func() time.Time

	mu       sync.Mutex
	accounts map[string]*sharedAccount
}

// sharedAccount is an account with its lock. It is dropped when it is empty and has no users.
type sharedAccount struct {
	account
	mu sync.Mutex
	// users is guarded by the ledger's mutex.
	users int
}

func newLedger(list func(context.Context, string) (storedApps, error), ttl time.Duration) *ledger {
	return &ledger{list: list, ttl: ttl, now: time.Now, accounts: map[string]*sharedAccount{}}
}

// open returns a namespace's account for the caller alone, until it calls done.
func (l *ledger) open(namespace string) (a *account, done func()) {
	l.mu.Lock()
	shared := l.accounts[namespace]
	if shared == nil {
		shared = &sharedAccount{account: account{watched: storedApps{}}}
		l.accounts[namespace] = shared
	}
	shared.users++
	l.mu.Unlock()

	shared.mu.Lock()
	return &shared.account, func() {
		defer shared.mu.Unlock()
		l.mu.Lock()
		defer l.mu.Unlock()
		shared.users--
		if shared.users == 0 && len(shared.watched) == 0 && len(shared.reserved) == 0 {
			delete(l.accounts, namespace)
		}
	}
}

// admit checks a claim against the limits, and reserves what it asks for.
func (l *ledger) admit(ctx context.Context, c claim, limits protocol.Limits) error {
	if c.has.Covers(c.wants) {
		return nil
	}
	a, done := l.open(c.namespace)
	defer done()
	if err := l.check(ctx, a, c, limits); err != nil {
		return err
	}
	// Reserved with no limit too, since one may arrive before the watch shows this write.
	r := reservation{c, l.now().Add(l.ttl)}
	if !c.dryRun && !r.settledIn(a.watched) {
		a.reserved = append(a.reserved, r)
	}
	return nil
}

// check refuses a claim that passes a limit. It lists the namespace unless memory says yes.
func (l *ledger) check(ctx context.Context, a *account, c claim, limits protocol.Limits) error {
	if limits == (protocol.Limits{}) || a.verified && checkLimits(c, a.usageWithout(c.name, a.watched), limits) == nil {
		return nil
	}
	fresh, err := l.verify(ctx, a, c.namespace)
	if err != nil {
		return err
	}
	return checkLimits(c, a.usageWithout(c.name, fresh), limits)
}

// verify lists a namespace, checks its account against that, and returns the list.
func (l *ledger) verify(ctx context.Context, a *account, namespace string) (storedApps, error) {
	listedAt := l.now()
	fresh, err := l.list(ctx, namespace)
	if err == nil {
		a.verify(fresh, listedAt)
	}
	return fresh, err
}

// sweep frees the memory of writes that never landed, in namespaces where no
// later request does so.
func (l *ledger) sweep(ctx context.Context) {
	l.mu.Lock()
	namespaces := slices.Collect(maps.Keys(l.accounts))
	l.mu.Unlock()
	for _, namespace := range namespaces {
		a, done := l.open(namespace)
		if len(a.reserved) > 0 && a.reserved[0].expires.Before(l.now()) {
			// After a failure the reservations stay, which is safe, until the next sweep.
			_, _ = l.verify(ctx, a, namespace)
		}
		done()
	}
}

// storedApp is what one stored App takes.
type storedApp struct {
	uid     types.UID
	version string
	amounts quota.Amounts
}

// storedApps is one view of a namespace, by the Apps' names.
type storedApps map[string]storedApp

// reservation stands in for an admitted write until it is known to be stored or lost.
type reservation struct {
	claim
	expires time.Time
}

// settledIn reports whether view shows the write stored, or overtaken so that it never will be.
func (r reservation) settledIn(view storedApps) bool {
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

// account is one namespace's use of its quota. Its watched Apps and its
// reservations together never come to less than the truth, however far the watch
// lags.
type account struct {
	watched  storedApps
	reserved []reservation
	// verified is false until a fresh list has shown that the watch has caught
	// up with what an earlier leader admitted.
	verified bool
}

// observe takes in an App that the watch shows.
func (a *account) observe(name string, stored storedApp) {
	a.watched[name] = stored
	a.reserved = slices.DeleteFunc(a.reserved, func(r reservation) bool { return r.settledIn(a.watched) })
}

// forget takes in a deletion that the watch shows.
func (a *account) forget(name string, uid types.UID) {
	if a.watched[name].uid == uid {
		delete(a.watched, name)
	}
	a.reserved = slices.DeleteFunc(a.reserved, func(r reservation) bool { return r.uid == uid })
}

// verify checks the account against a list that was asked for at listedAt.
func (a *account) verify(fresh storedApps, listedAt time.Time) {
	// One that was stored stays until the watch shows it too.
	a.reserved = slices.DeleteFunc(a.reserved, func(r reservation) bool { return r.expires.Before(listedAt) && !r.settledIn(fresh) })
	worstCase := a.worstCase(a.watched)
	a.verified = true
	for name, stored := range fresh {
		a.verified = a.verified && worstCase[name].Covers(stored.amounts)
	}
}

// worstCase is the most that each App may come to take.
func (a *account) worstCase(view storedApps) map[string]quota.Amounts {
	most := make(map[string]quota.Amounts, len(view))
	for name, stored := range view {
		most[name] = stored.amounts
	}
	for _, r := range a.reserved {
		if !r.settledIn(view) {
			most[r.name] = most[r.name].Max(r.wants)
		}
	}
	return most
}

// usageWithout sums all Apps but one, since of its racing writes only one can be the last.
func (a *account) usageWithout(name string, view storedApps) usage {
	var u usage
	for other, most := range a.worstCase(view) {
		if other != name {
			u.stored, u.total = u.stored.Plus(view[other].amounts), u.total.Plus(most)
		}
	}
	return u
}

// listTimeout is short because the namespace's other writes wait for the list.
const listTimeout = 10 * time.Second

func storedAppOf(app *appv1.App) storedApp {
	return storedApp{uid: app.UID, version: app.ResourceVersion, amounts: amountsOf(app.Spec)}
}

// appLister returns the ledger's list function. The reader must have no cache.
func appLister(live client.Reader) func(context.Context, string) (storedApps, error) {
	return func(ctx context.Context, namespace string) (storedApps, error) {
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		var list appv1.AppList
		if err := live.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return nil, fmt.Errorf("list the namespace's Apps: %w", err)
		}
		fresh := make(storedApps, len(list.Items))
		for _, app := range list.Items {
			fresh[app.Name] = storedAppOf(&app)
		}
		return fresh, nil
	}
}

// watch feeds the ledger from the manager's watch on Apps.
func (l *ledger) watch(ctx context.Context, informers cache.Informers) error {
	informer, err := informers.GetInformer(ctx, &appv1.App{}, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watch Apps: %w", err)
	}
	observe := func(object any) {
		app := object.(*appv1.App)
		a, done := l.open(app.Namespace)
		defer done()
		a.observe(app.Name, storedAppOf(app))
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    observe,
		UpdateFunc: func(_, object any) { observe(object) },
		DeleteFunc: func(object any) {
			if missed, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			if app, ok := object.(*appv1.App); ok {
				a, done := l.open(app.Namespace)
				defer done()
				a.forget(app.Name, app.UID)
			}
		},
	})
	return err
}

// amountsOf returns what an App takes. CPU or memory that it does not name counts as none.
func amountsOf(spec appv1.AppSpec) quota.Amounts {
	cpu, memory := ptr.Deref(spec.CPU, resource.Quantity{}), ptr.Deref(spec.Memory, resource.Quantity{})
	return quota.OfApp(ptr.Deref(spec.Replicas, 1), cpu.MilliValue(), memory.Value())
}

// claim is what one write asks of its namespace's quota.
type claim struct {
	namespace, name string
	uid             types.UID
	// replaces is the resourceVersion that an update needs to find, and empty for a create.
	replaces   string
	has, wants quota.Amounts
	dryRun     bool
}

func claimOf(w write) claim {
	c := claim{namespace: w.app.Namespace, name: w.app.Name, uid: w.app.UID, wants: amountsOf(w.app.Spec), dryRun: w.dryRun}
	if w.old != nil {
		c.uid, c.replaces, c.has = w.old.UID, w.old.ResourceVersion, amountsOf(w.old.Spec)
	}
	return c
}

// usage is what a namespace's other Apps take.
type usage struct {
	stored quota.Amounts
	// total adds the writes that are admitted and not yet seen stored.
	total quota.Amounts
}

// unsizedReplicas counts an App's replicas that name no CPU, and those that name no memory.
func unsizedReplicas(app *appv1.App) (withoutCPU, withoutMemory int32) {
	if app != nil && app.Spec.CPU == nil {
		withoutCPU = ptr.Deref(app.Spec.Replicas, 1)
	}
	if app != nil && app.Spec.Memory == nil {
		withoutMemory = ptr.Deref(app.Spec.Replicas, 1)
	}
	return withoutCPU, withoutMemory
}

// checkSized refuses more replicas that name no amount, under a limit on that
// amount, since they could use any. The old App is nil in a create.
func checkSized(app, old *appv1.App, limits protocol.Limits) error {
	withoutCPU, withoutMemory := unsizedReplicas(app)
	oldWithoutCPU, oldWithoutMemory := unsizedReplicas(old)
	var missing []string
	if limits.CPUMillicores != nil && withoutCPU > oldWithoutCPU {
		missing = append(missing, "spec.cpu")
	}
	if limits.MemoryMB != nil && withoutMemory > oldWithoutMemory {
		missing = append(missing, "spec.memory")
	}
	if missing == nil {
		return nil
	}
	return refuse("the quota of namespace %q cannot count App %q: set %s", app.Namespace, app.Name, strings.Join(missing, " and "))
}

// checkLimits refuses a claim that would take the namespace past a limit. It looks
// only at what grows, so that an App can shrink under a lowered limit.
func checkLimits(c claim, others usage, limits protocol.Limits) error {
	var exceeded []string
	for _, l := range []struct {
		measure    quota.Measure
		limit      *int64
		name, unit string
	}{
		{quota.Apps, limits.Resources, "Apps", ""}, {quota.Replicas, limits.Replicas, "replicas", ""},
		{quota.Millicores, limits.CPUMillicores, "cpu", "m"}, {quota.Mebibytes, limits.MemoryMB, "memory", "Mi"},
	} {
		m := l.measure
		if l.limit == nil || c.wants[m] <= c.has[m] || others.total.Plus(c.wants)[m] <= *l.limit {
			continue
		}
		text := fmt.Sprintf("%s: limit %d%s, used %d%[3]s, requested %[5]d%[3]s more",
			l.name, *l.limit, l.unit, others.total.Plus(c.has)[m], c.wants[m]-c.has[m])
		if pending := others.total[m] - others.stored[m]; pending > 0 {
			text += fmt.Sprintf(" (the use includes %d%s for writes still under way)", pending, l.unit)
		}
		exceeded = append(exceeded, text)
	}
	if exceeded == nil {
		return nil
	}
	return refuse("App %q would exceed the quota of namespace %q: %s", c.name, c.namespace, strings.Join(exceeded, "; "))
}

//go:build chaos

package chaos_test

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/chaos"
	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
)

// layer is the part of the system that a fault affects. Each can recover only after the earlier ones.
type layer int

const (
	databaseLayer layer = iota
	networkLayer
	platformLayer
	operatorLayer
)

type injector func(*world, *rand.Rand) (repair func())

type faultKind struct {
	name   string
	layer  layer
	inject injector
}

var faultKinds = []faultKind{
	{"crash PostgreSQL", databaseLayer, crashDatabase},
	{"kill a platform", platformLayer, killPlatform},
	{"kill both platforms", platformLayer, killBothPlatforms},
	{"freeze a platform", platformLayer, freezePlatform},
	{"kill the leading operator", operatorLayer, killLeader},
	{"freeze the leading operator", operatorLayer, freezeLeader},
	{"freeze the leading operator past its Lease", operatorLayer, freezeLeaderUntilReplaced},
	{"drop requests", networkLayer, faultHalf(func(*rand.Rand) faultproxy.Action { return faultproxy.Action{DropRequest: true} })},
	{"drop replies", networkLayer, faultHalf(func(*rand.Rand) faultproxy.Action { return faultproxy.Action{DropReply: true} })},
	{"repeat requests", networkLayer, faultHalf(func(*rand.Rand) faultproxy.Action { return faultproxy.Action{Repeat: true} })},
	// Some delays outlast the sender's timeout, so that a request lands after its own retry.
	{"delay requests and replies", networkLayer, faultHalf(func(random *rand.Rand) faultproxy.Action {
		delay := time.Duration(random.ExpFloat64() * float64(attemptTimeout) / 2)
		return pick(random, []faultproxy.Action{{Delay: min(delay, 2*attemptTimeout)}, {DelayReply: min(delay, 2*attemptTimeout)}})
	})},
	{"cut replies short", networkLayer, faultHalf(func(random *rand.Rand) faultproxy.Action {
		return faultproxy.Action{CutAfterBytes: 1 + random.Int64N(pick(random, []int64{100, 4000}))}
	})},
	{"freeze the open sockets", networkLayer, func(w *world, _ *rand.Rand) func() { w.proxy.Freeze(); return func() {} }},
}

func pick[T any](random *rand.Rand, among []T) T { return among[random.IntN(len(among))] }

func crashDatabase(w *world, _ *rand.Rand) func() {
	w.database.Crash()
	return func() { require.NoError(w.t, w.database.Resume(w.t.Context())) }
}

func killPlatform(w *world, random *rand.Rand) func() {
	victim := pick(random, w.platforms)
	victim.Kill()
	return func() { victim.Start() }
}

func killBothPlatforms(w *world, _ *rand.Rand) func() {
	for _, victim := range w.platforms {
		victim.Kill()
	}
	return func() {
		for _, victim := range w.platforms {
			victim.Start()
		}
	}
}

func freezePlatform(w *world, random *rand.Rand) func() {
	victim := pick(random, w.platforms)
	victim.Freeze()
	return victim.Thaw
}

func (w *world) leaderOf(site *site) *harness.Program {
	var leaders []*harness.Program
	require.True(w.t, w.await(func() bool { leaders = site.leaders(); return len(leaders) == 1 }), "%s has one leader", site.Name)
	return leaders[0]
}

func killLeader(w *world, random *rand.Rand) func() {
	w.leaderOf(pick(random, w.sites)).Kill()
	return func() {} // It is restarted like any operator that exits.
}

func freezeLeader(w *world, random *rand.Rand) func() {
	site := pick(random, w.sites)
	return site.freeze(w.leaderOf(site))
}

// freezeLeaderUntilReplaced wakes an ex-leader that holds commands which its
// successor has long since run, along with later ones.
func freezeLeaderUntilReplaced(w *world, random *rand.Rand) func() {
	site := pick(random, w.sites)
	thaw := site.freeze(w.leaderOf(site))
	return func() {
		replaced := w.await(func() bool { return len(site.leaders()) == 2 && w.backlogAtMost(0) })
		require.True(w.t, replaced, "the standby of %s takes over", site.Name)
		thaw()
	}
}

func (s *site) freeze(pod *harness.Program) (thaw func()) {
	pod.Freeze()
	from := time.Now()
	return func() {
		s.freezes = append(s.freezes, chaos.Freeze{From: from, Until: time.Now()})
		pod.Thaw()
	}
}

// faultHalf applies an action to half of all requests. It first cuts the open
// connections, so that the streams are opened under the fault too.
func faultHalf(action func(*rand.Rand) faultproxy.Action) injector {
	return func(w *world, random *rand.Rand) func() {
		var mu sync.Mutex
		w.proxy.Set(faultproxy.Faults{Decide: func(*http.Request) faultproxy.Action {
			mu.Lock()
			defer mu.Unlock()
			return pick(random, []faultproxy.Action{{}, action(random)})
		}})
		w.proxy.CutAll()
		return func() { w.proxy.Set(faultproxy.Faults{}) }
	}
}

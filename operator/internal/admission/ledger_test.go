package admission

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/quota"
)

const modelLimit = 6

// model is an API server whose writes land late or never, with a watch that lags at will.
type model struct {
	ledger   *ledger
	now      time.Time
	counter  int
	stored   storedApps
	inFlight []claim
	unseen   []func(*account)
}

func newModel() *model {
	m := &model{stored: storedApps{}}
	m.ledger = newLedger(func(context.Context, string) (storedApps, error) { return maps.Clone(m.stored), nil }, time.Minute)
	m.ledger.now = func() time.Time { return m.now }
	return m
}

func (m *model) next() string {
	m.counter++
	return strconv.Itoa(m.counter)
}

func (m *model) used() (sum int64) {
	for _, stored := range m.stored {
		sum += stored.amounts[quota.Replicas]
	}
	return sum
}

func (m *model) request(name string, count int64) error {
	c := claim{name: name, uid: types.UID(m.next()), wants: quota.Amounts{quota.Apps: 1, quota.Replicas: count}}
	if old, found := m.stored[name]; found {
		c.uid, c.replaces, c.has = old.uid, old.version, old.amounts
	}
	err := m.ledger.admit(context.Background(), c, protocol.Limits{Replicas: most(modelLimit)})
	if err == nil {
		m.inFlight = append(m.inFlight, c)
	}
	return err
}

func (m *model) land(c claim) {
	if m.stored[c.name].version == c.replaces {
		written := storedApp{uid: c.uid, version: m.next(), amounts: c.wants}
		m.stored[c.name] = written
		m.unseen = append(m.unseen, func(a *account) { a.observe(c.name, written) })
	}
}

func (m *model) delete(name string) {
	if old, found := m.stored[name]; found {
		delete(m.stored, name)
		m.unseen = append(m.unseen, func(a *account) { a.forget(name, old.uid) })
	}
}

func (m *model) watch(events int) {
	a, done := m.ledger.open("")
	defer done()
	for _, event := range m.unseen[:events] {
		event(a)
	}
	m.unseen = m.unseen[events:]
}

// timeOut passes the time after which the API server has given up on every write.
func (m *model) timeOut() {
	m.inFlight, m.now = nil, m.now.Add(2*time.Minute)
	m.ledger.sweep(context.Background())
}

func TestNoOrderOfEventsPassesALimitOrLeaksQuota(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500"), flag.Set("rapid.steps", "100")))
	}
	names := rapid.SampledFrom([]string{"a", "b", "c", "d"})
	rapid.Check(t, func(t *rapid.T) {
		m := newModel()
		t.Repeat(map[string]func(*rapid.T){
			"request": func(t *rapid.T) {
				_ = m.request(names.Draw(t, "name"), rapid.Int64Range(0, modelLimit).Draw(t, "replicas"))
			},
			"land": func(t *rapid.T) {
				if len(m.inFlight) > 0 {
					i := rapid.IntRange(0, len(m.inFlight)-1).Draw(t, "write")
					m.land(m.inFlight[i])
					m.inFlight = slices.Delete(m.inFlight, i, i+1)
				}
			},
			"delete":   func(t *rapid.T) { m.delete(names.Draw(t, "name")) },
			"watch":    func(*rapid.T) { m.watch(min(1, len(m.unseen))) },
			"time out": func(*rapid.T) { m.timeOut() },
			"":         func(t *rapid.T) { require.LessOrEqual(t, m.used(), int64(modelLimit)) },
		})
		m.timeOut()
		require.NoError(t, m.request("last", modelLimit-m.used()))

		for name := range m.stored {
			m.delete(name)
		}
		m.watch(len(m.unseen))
		m.timeOut()
		require.Empty(t, m.ledger.accounts)
	})
}

func TestANewLeaderCountsWhatItsWatchHasNotShownYet(t *testing.T) {
	m := newModel()
	m.land(claim{name: "admitted-by-the-last-leader", uid: "old", wants: quota.Amounts{quota.Replicas: modelLimit - 1}})
	require.NoError(t, m.request("fits", 1))
	require.ErrorContains(t, m.request("one-too-many", 1), "would exceed")
}

func TestWritesWithinTheQuotaCostNoList(t *testing.T) {
	m := newModel()
	require.NoError(t, m.request("first", 1))
	m.ledger.list = func(context.Context, string) (storedApps, error) { return nil, errors.New("listed") }
	for i := range modelLimit - 1 {
		require.NoError(t, m.request(fmt.Sprint("app-", i), 1))
	}
	require.EqualError(t, m.request("one-too-many", 1), "listed")
}

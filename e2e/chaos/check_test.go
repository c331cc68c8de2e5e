package chaos_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/chaos"
	"github.com/appbahn/tunnel/protocol/admin"
)

const gone = "gone"

func at(second int) time.Time { return time.Unix(int64(second), 0) }

// cleanHistory has one object, which is applied as v1 and v2, deleted twice and
// applied as v5. Command n is sent at second 10n and finishes at 10n+5.
func cleanHistory() chaos.History {
	history := chaos.History{Stored: map[string]chaos.Stored{}}
	for i, id := range []string{"v1", "v2", "delete3", "delete4", "v5"} {
		n := i + 1
		history.Commands = append(history.Commands, chaos.Command{
			ID: id, Delete: id[0] == 'd', Objects: []string{"web"},
			SentAt: at(10 * n), AnsweredAt: at(10*n + 1), CorrelationID: "id-" + id, Sequence: int64(n),
		})
		history.Stored["id-"+id] = chaos.Stored{Sequence: int64(n), State: admin.StateSucceeded, FinishedAt: at(10*n + 5)}
	}
	history.Commands = append(history.Commands, chaos.Command{ID: "refused", Objects: []string{"web"}})
	observe(&history, "v1", "v2", "v2", gone, "v5")
	return history
}

// observe replaces the watch's events, all seen at second 100, and ends the
// cluster and the mirror at the last of them.
func observe(history *chaos.History, versions ...string) {
	history.Changes = nil
	for _, version := range versions {
		history.Changes = append(history.Changes, chaos.Change{Object: "web", Version: version, Deleted: version == gone, SeenAt: at(100)})
	}
	history.Live, history.Mirror = map[string]chaos.Object{}, map[string]chaos.Object{}
	if last := versions[len(versions)-1]; last != gone {
		history.Live["web"] = chaos.Object{Version: last, ResourceVersion: "7"}
		history.Mirror["web"] = history.Live["web"]
	}
}

func observing(versions ...string) func(*chaos.History) {
	return func(history *chaos.History) { observe(history, versions...) }
}

func storing(id string, record chaos.Stored) func(*chaos.History) {
	return func(history *chaos.History) { history.Stored[id] = record }
}

func kindsOf(verdict chaos.Verdict) (kinds []chaos.Kind) {
	for _, violation := range verdict.Violations {
		kinds = append(kinds, violation.Kind)
	}
	return kinds
}

func TestACleanHistoryPasses(t *testing.T) {
	require.Zero(t, chaos.Check(cleanHistory()))
}

func TestEachKindOfViolationIsFound(t *testing.T) {
	for name, test := range map[string]struct {
		corrupt func(*chaos.History)
		want    chaos.Kind
	}{
		"a command vanishes":        {func(h *chaos.History) { delete(h.Stored, "id-v2") }, chaos.Lost},
		"a command is never acked":  {storing("id-v5", chaos.Stored{Sequence: 5, State: admin.StateDelivered}), chaos.Unfinished},
		"a command fails":           {storing("id-v2", chaos.Stored{Sequence: 2, State: admin.StateFailed}), chaos.Failed},
		"a retry is stored twice":   {storing("twin", chaos.Stored{Sequence: 6, State: admin.StateSucceeded}), chaos.Unasked},
		"a number changes":          {storing("id-v5", chaos.Stored{Sequence: 9, State: admin.StateSucceeded}), chaos.Misnumbered},
		"a later command overtakes": {func(h *chaos.History) { h.Commands[3].SentAt = at(99) }, chaos.Misnumbered},
		"a number is used twice": {func(h *chaos.History) {
			h.Commands[4].Sequence = 4
			h.Stored["id-v5"] = chaos.Stored{Sequence: 4, State: admin.StateSucceeded}
		}, chaos.Misnumbered},

		"a refused command runs":         {observing("v1", "v2", gone, "refused", "v5"), chaos.RefusedRan},
		"an apply is acked and not run":  {observing("v2", gone, "v5"), chaos.NoEffect},
		"a delete is acked and not run":  {observing("v1", "v2", "v5"), chaos.NoEffect},
		"an old apply is repeated":       {observing("v1", "v2", "v1", gone, "v5"), chaos.WentBack},
		"two applies swap":               {observing("v2", "v1", gone, "v5"), chaos.WentBack},
		"an apply follows its delete":    {observing("v1", "v2", gone, "v2", "v5"), chaos.CameBack},
		"a delete overtakes an apply":    {observing("v1", gone, "v2", gone, "v5"), chaos.WronglyDeleted},
		"the cluster lacks an object":    {func(h *chaos.History) { clear(h.Live); clear(h.Mirror) }, chaos.WrongEndState},
		"the mirror lacks an object":     {func(h *chaos.History) { clear(h.Mirror) }, chaos.MirrorDiffers},
		"the mirror keeps a deleted one": {func(h *chaos.History) { h.Mirror["old"] = chaos.Object{Version: "v0"} }, chaos.MirrorDiffers},
		"the mirror misses a status": {func(h *chaos.History) {
			h.Mirror["web"] = chaos.Object{Version: "v5", ResourceVersion: "6"}
		}, chaos.MirrorDiffers},
		"the cluster has a stray object": {func(h *chaos.History) {
			h.Live["stray"], h.Mirror["stray"] = chaos.Object{Version: "v0"}, chaos.Object{Version: "v0"}
		}, chaos.WrongEndState},
	} {
		t.Run(name, func(t *testing.T) {
			history := cleanHistory()
			test.corrupt(&history)
			verdict := chaos.Check(history)
			require.Equal(t, []chaos.Kind{test.want}, kindsOf(verdict), "%v", verdict.Violations)
			require.Zero(t, verdict.LateCreates)
		})
	}
}

func TestOnlyACreateByAFrozenOperatorIsCountedApart(t *testing.T) {
	duringV1 := chaos.Freeze{From: at(12), Until: at(90)}
	lateCreate := []string{"v1", "v2", gone, "v1", "v5"}
	for name, test := range map[string]struct {
		freeze   chaos.Freeze
		versions []string
		want     []chaos.Kind
	}{
		"frozen while the command ran":       {duringV1, lateCreate, nil},
		"frozen before it was sent":          {chaos.Freeze{From: at(9), Until: at(90)}, lateCreate, []chaos.Kind{chaos.CameBack}},
		"frozen after it had finished":       {chaos.Freeze{From: at(16), Until: at(90)}, lateCreate, []chaos.Kind{chaos.CameBack}},
		"still frozen when it came back":     {chaos.Freeze{From: at(12), Until: at(101)}, lateCreate, []chaos.Kind{chaos.CameBack}},
		"an update, which must be fenced":    {duringV1, []string{"v1", "v2", "v1", gone, "v5"}, []chaos.Kind{chaos.WentBack}},
		"a delete, which must be fenced too": {duringV1, []string{"v1", "v2", gone, "v5", gone}, []chaos.Kind{chaos.WronglyDeleted, chaos.WrongEndState}},
	} {
		t.Run(name, func(t *testing.T) {
			history := cleanHistory()
			history.Freezes = []chaos.Freeze{test.freeze}
			observe(&history, test.versions...)
			verdict := chaos.Check(history)
			require.Equal(t, test.want, kindsOf(verdict), "%v", verdict.Violations)
			require.Equal(t, test.want == nil, verdict.LateCreates == 1)
		})
	}

	t.Run("the object may stay to the end", func(t *testing.T) {
		history := cleanHistory()
		history.Commands = slices.Delete(history.Commands, 4, 5)
		delete(history.Stored, "id-v5")
		history.Freezes = []chaos.Freeze{duringV1}
		observe(&history, "v1", "v2", gone, "v1")
		require.Equal(t, chaos.Verdict{LateCreates: 1}, chaos.Check(history))
	})
}

package chaos

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/appbahn/tunnel/protocol/admin"
)

// Check holds a history against the guarantees. It takes every accepted
// command to be valid, with no TTL and no cancel, so that each must succeed.
func Check(history History) Verdict {
	accepted := slices.DeleteFunc(slices.Clone(history.Commands), func(c Command) bool { return !c.accepted() })
	slices.SortStableFunc(accepted, func(a, b Command) int { return cmp.Compare(a.Sequence, b.Sequence) })

	var verdict Verdict
	checkQueue(&verdict, accepted, history.Stored)
	checkNumbering(&verdict, accepted)
	checkObjects(&verdict, accepted, history)
	checkMirror(&verdict, history.Live, history.Mirror)
	return verdict
}

func checkQueue(verdict *Verdict, accepted []Command, stored map[string]Stored) {
	unclaimed := maps.Clone(stored)
	for _, command := range accepted {
		record, found := stored[command.CorrelationID]
		delete(unclaimed, command.CorrelationID)
		switch {
		case !found:
			verdict.add(Lost, "%s (%s)", command.ID, command.CorrelationID)
		case record.Sequence != command.Sequence:
			verdict.add(Misnumbered, "%s was accepted as number %d and is stored as %d", command.ID, command.Sequence, record.Sequence)
		case !record.State.Final():
			verdict.add(Unfinished, "%s (%s) is %s", command.ID, command.CorrelationID, record.State)
		case record.State != admin.StateSucceeded:
			verdict.add(Failed, "%s (%s) is %s: %s", command.ID, command.CorrelationID, record.State, record.Message)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(unclaimed)) {
		verdict.add(Unasked, "%s, number %d", id, unclaimed[id].Sequence)
	}
}

// checkNumbering makes the sequence an order that clients can rely on: a
// command that was sent after another's answer has the higher number.
func checkNumbering(verdict *Verdict, accepted []Command) {
	var latestSent time.Time
	for i, command := range accepted {
		if i > 0 && accepted[i-1].Sequence == command.Sequence {
			verdict.add(Misnumbered, "%s and %s are both number %d", accepted[i-1].ID, command.ID, command.Sequence)
		}
		if command.AnsweredAt.Before(latestSent) {
			verdict.add(Misnumbered, "%s was answered before a command with a lower number was sent", command.ID)
		}
		if command.SentAt.After(latestSent) {
			latestSent = command.SentAt
		}
	}
}

func checkObjects(verdict *Verdict, accepted []Command, history History) {
	timelines := map[string]*timeline{}
	of := func(name string) *timeline {
		if timelines[name] == nil {
			timelines[name] = &timeline{name: name, history: &history, verdict: verdict, seen: map[string]bool{}}
		}
		return timelines[name]
	}
	for _, command := range accepted {
		for _, name := range command.Objects {
			of(name).commands = append(of(name).commands, command)
		}
	}
	for _, change := range history.Changes {
		of(change.Object).follow(change)
	}
	for name := range history.Live {
		of(name)
	}
	for _, name := range slices.Sorted(maps.Keys(timelines)) {
		timelines[name].finish()
	}
}

func checkMirror(verdict *Verdict, live, mirror map[string]Object) {
	either := map[string]Object{}
	maps.Copy(either, live)
	maps.Copy(either, mirror)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		if live[name] != mirror[name] {
			verdict.add(MirrorDiffers, "%s is %+v in the cluster and %+v in the mirror", name, live[name], mirror[name])
		}
	}
}

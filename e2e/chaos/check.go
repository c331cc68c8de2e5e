package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/appbahn/tunnel/protocol/admin"
)

// Check checks a history against the guarantees. It takes every accepted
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

// checkNumbering checks that the sequence is an order that clients can rely on: a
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

// Kind is a way of breaking the guarantees.
type Kind string

// The first five concern the queue, and the others the objects.
const (
	Lost        Kind = "an accepted command is missing from the queue"
	Unfinished  Kind = "an accepted command never became final"
	Failed      Kind = "a valid command did not succeed"
	Unasked     Kind = "the queue holds a command that no client was told of"
	Misnumbered Kind = "sequence numbers do not follow the order of acceptance"

	RefusedRan     Kind = "a refused command took effect"
	NoEffect       Kind = "a command succeeded without taking effect"
	WentBack       Kind = "an object went back to an older version"
	CameBack       Kind = "an object came back after its delete"
	WronglyDeleted Kind = "an object was deleted out of turn"
	WrongEndState  Kind = "the cluster did not end at the last accepted state"
	MirrorDiffers  Kind = "the mirror differs from the cluster"
)

// Violation is one breach of the guarantees.
type Violation struct {
	Kind   Kind
	Detail string
}

// String renders the violation, with its kind first.
func (v Violation) String() string { return string(v.Kind) + ": " + v.Detail }

// Verdict is the outcome of [Check].
type Verdict struct {
	Violations []Violation
	// LateCreates counts the one documented gap, which is no violation: a
	// create by a frozen ex-leader that landed after a delete.
	LateCreates int
}

func (v *Verdict) add(kind Kind, format string, args ...any) {
	v.Violations = append(v.Violations, Violation{Kind: kind, Detail: fmt.Sprintf(format, args...)})
}

package chaos

import (
	"slices"

	"github.com/appbahn/tunnel/protocol/admin"
)

// timeline walks one object's changes along the commands that name it.
type timeline struct {
	name    string
	history *History
	verdict *Verdict
	// commands are the accepted ones, in sequence order. The object has moved
	// past those before next.
	commands []Command
	next     int
	// version is the object's, and empty while it is absent.
	version string
	seen    map[string]bool
	// lateCreate holds while the object exists only through the documented gap.
	lateCreate bool
}

func (t *timeline) follow(change Change) {
	switch {
	case change.Deleted:
		t.lateCreate = false
		t.followDelete()
		t.version = ""
	case change.Version != t.version: // The same version again is a change of status.
		t.lateCreate = false
		t.followWrite(change)
		t.version = change.Version
		t.seen[change.Version] = true
	}
}

func (t *timeline) followDelete() {
	// An apply that did not succeed need not have been seen, and is reported already.
	for t.next < len(t.commands) && !t.commands[t.next].Delete && !t.succeeded(t.commands[t.next]) {
		t.next++
	}
	if t.next == len(t.commands) || !t.commands[t.next].Delete {
		t.verdict.add(WronglyDeleted, "%s at version %s", t.name, t.version)
		return
	}
	t.next++
}

func (t *timeline) followWrite(change Change) {
	position := slices.IndexFunc(t.commands, func(c Command) bool { return c.ID == change.Version && !c.Delete })
	switch {
	case position < 0:
		t.verdict.add(RefusedRan, "%s had version %q", t.name, change.Version)
	case position >= t.next:
		t.checkSkippedDeletes(t.commands[t.next:position])
		t.next = position + 1
	case t.version != "":
		t.verdict.add(WentBack, "%s went from %s to %s", t.name, t.version, change.Version)
	case t.isLateCreate(t.commands[position], change):
		t.verdict.LateCreates++
		t.lateCreate = true
	default:
		t.verdict.add(CameBack, "%s, at version %s", t.name, change.Version)
	}
}

// checkSkippedDeletes finds a delete that the object outlived. One that a late
// create followed had nothing to delete.
func (t *timeline) checkSkippedDeletes(skipped []Command) {
	if t.version == "" || t.next == 0 || t.commands[t.next-1].ID != t.version {
		return
	}
	for _, command := range skipped {
		if command.Delete && t.succeeded(command) {
			t.verdict.add(NoEffect, "%s did not delete %s", command.ID, t.name)
			return
		}
	}
}

// isLateCreate reports whether an operator was frozen while the command was
// unfinished, and thawed before the object came back.
func (t *timeline) isLateCreate(command Command, change Change) bool {
	finishedAt := t.history.Stored[command.CorrelationID].FinishedAt
	return slices.ContainsFunc(t.history.Freezes, func(freeze Freeze) bool {
		return command.SentAt.Before(freeze.From) && finishedAt.After(freeze.From) && change.SeenAt.After(freeze.Until)
	})
}

func (t *timeline) finish() {
	want := ""
	for _, command := range t.commands {
		if command.Delete {
			want = ""
			continue
		}
		want = command.ID
		if t.succeeded(command) && !t.seen[command.ID] {
			t.verdict.add(NoEffect, "%s never had version %s", t.name, command.ID)
		}
	}
	if want == "" && t.lateCreate {
		want = t.version
	}
	if got := t.history.Live[t.name].Version; got != want {
		t.verdict.add(WrongEndState, "%s has version %q, not %q", t.name, got, want)
	}
}

func (t *timeline) succeeded(command Command) bool {
	return t.history.Stored[command.CorrelationID].State == admin.StateSucceeded
}

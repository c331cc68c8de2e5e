package chaos

import "fmt"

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

// String gives the kind first.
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

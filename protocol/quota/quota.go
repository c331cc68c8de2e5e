// Package quota is the arithmetic behind the limits in a policy. The operator enforces
// limits with it and the platform reports use with it, so the two agree.
package quota

import "math"

// Measure is one of the things that a quota counts.
type Measure int

// Each measure has a limit of its own.
const (
	Apps Measure = iota
	Replicas
	Millicores
	Mebibytes
	measures
)

// Amounts is what one App takes, or several together, by [Measure].
type Amounts [measures]int64

// OfApp returns what an App takes, given the CPU and the memory of one replica.
// Memory is rounded up to whole mebibytes for each replica. No argument may be
// negative, or pass 2^31 millicores or mebibytes, which the App's schema rules out.
func OfApp(replicas int32, millicores, memoryBytes int64) Amounts {
	const mebibyte = 1 << 20
	count := int64(replicas)
	mebibytes := (memoryBytes + mebibyte - 1) / mebibyte
	return Amounts{Apps: 1, Replicas: count, Millicores: count * millicores, Mebibytes: count * mebibytes}
}

// Plus returns the sum, which stops at the largest int64 and never wraps around.
func (a Amounts) Plus(b Amounts) Amounts {
	for m := range a {
		a[m] += min(b[m], math.MaxInt64-a[m])
	}
	return a
}

// Max returns the larger of each measure.
func (a Amounts) Max(b Amounts) Amounts {
	for m := range a {
		a[m] = max(a[m], b[m])
	}
	return a
}

// Covers reports whether no measure of b is above that of a.
func (a Amounts) Covers(b Amounts) bool { return a.Max(b) == a }

//go:build chaos

package chaos_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// round is the faults that strike one batch of commands together.
type round struct {
	faults []faultKind
	// onset is the share of the batch that is answered before they strike.
	onset float64
	hold  time.Duration
	// random picks the victims. The round has its own, so that the number of
	// requests that happen to pass the proxy does not shift the schedule.
	random *rand.Rand
}

// planRounds uses every kind of fault once before it uses any again.
func planRounds(random *rand.Rand, faults int) (rounds []round) {
	var remaining []faultKind
	for len(remaining) < faults {
		for _, index := range random.Perm(len(faultKinds)) {
			remaining = append(remaining, faultKinds[index])
		}
	}
	for remaining = remaining[:faults]; len(remaining) > 0; {
		together := 1
		if len(remaining) > 1 && remaining[0].layer != remaining[1].layer && random.IntN(2) == 0 {
			together = 2
		}
		rounds = append(rounds, round{
			faults: slices.SortedFunc(slices.Values(remaining[:together]), func(a, b faultKind) int { return cmp.Compare(a.layer, b.layer) }),
			onset:  0.1 + 0.4*random.Float64(),
			hold:   time.Second + time.Duration(random.Int64N(int64(3*time.Second))),
			random: rand.New(rand.NewPCG(random.Uint64(), 0)),
		})
		remaining = remaining[together:]
	}
	return rounds
}

// strike returns once the faults have come and gone.
func (r round) strike(w *world) {
	var repairs []func()
	for _, fault := range r.faults {
		repairs = append(repairs, fault.inject(w, rand.New(rand.NewPCG(r.random.Uint64(), 0))))
		w.struck[fault.name]++
	}
	time.Sleep(r.hold)
	for _, repair := range repairs {
		repair()
	}
}

func (r round) String() string {
	var names []string
	for _, fault := range r.faults {
		names = append(names, fault.name)
	}
	return strings.Join(names, " and ") + ", for " + r.hold.Round(100*time.Millisecond).String()
}

package admission

import (
	"fmt"
	"math"
	"strings"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

type measure int

const (
	apps measure = iota
	replicas
	millicores
	mebibytes
	// Replicas that name no amount could use any, so under a limit they may not multiply.
	replicasWithoutCPU
	replicasWithoutMemory
	measures
)

// amounts is what one App takes, or a namespace's Apps together.
type amounts [measures]int64

// amountsOf cannot overflow, given the bounds in the App's schema.
func amountsOf(spec appv1.AppSpec) amounts {
	count := int64(1)
	if spec.Replicas != nil {
		count = int64(*spec.Replicas)
	}
	a := amounts{apps: 1, replicas: count, replicasWithoutCPU: count, replicasWithoutMemory: count}
	if spec.CPU != nil {
		a[millicores], a[replicasWithoutCPU] = count*spec.CPU.MilliValue(), 0
	}
	if spec.Memory != nil {
		const mebibyte = 1 << 20
		a[mebibytes], a[replicasWithoutMemory] = count*((spec.Memory.Value()+mebibyte-1)/mebibyte), 0
	}
	return a
}

func (a amounts) plus(b amounts) amounts {
	for m := range a {
		a[m] += min(b[m], math.MaxInt64-a[m])
	}
	return a
}

func (a amounts) atLeast(b amounts) amounts {
	for m := range a {
		a[m] = max(a[m], b[m])
	}
	return a
}

func (a amounts) covers(b amounts) bool { return a.atLeast(b) == a }

// usage is what a namespace's other Apps take.
type usage struct {
	stored amounts
	// total adds the writes that are admitted and not yet seen stored.
	total amounts
}

// checkNamed refuses more replicas of unknown size under a limit on that size.
func checkNamed(c claim, limits protocol.Limits) error {
	var missing []string
	if limits.CPUMillicores != nil && c.grows(replicasWithoutCPU) {
		missing = append(missing, "spec.cpu")
	}
	if limits.MemoryMB != nil && c.grows(replicasWithoutMemory) {
		missing = append(missing, "spec.memory")
	}
	if missing == nil {
		return nil
	}
	return refuse("the quota of namespace %q cannot count App %q: set %s", c.namespace, c.name, strings.Join(missing, " and "))
}

// checkLimits looks only at what grows, so that an App can shrink under a lowered limit.
func checkLimits(c claim, others usage, limits protocol.Limits) error {
	var exceeded []string
	for _, l := range []struct {
		measure    measure
		limit      *int64
		name, unit string
	}{
		{apps, limits.Resources, "Apps", ""}, {replicas, limits.Replicas, "replicas", ""},
		{millicores, limits.CPUMillicores, "cpu", "m"}, {mebibytes, limits.MemoryMB, "memory", "Mi"},
	} {
		m := l.measure
		if l.limit == nil || !c.grows(m) || others.total.plus(c.wants)[m] <= *l.limit {
			continue
		}
		text := fmt.Sprintf("%s: limit %d%s, used %d%[3]s, requested %[5]d%[3]s more",
			l.name, *l.limit, l.unit, others.total.plus(c.has)[m], c.wants[m]-c.has[m])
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

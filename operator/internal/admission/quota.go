package admission

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/quota"
)

// amountsOf returns what an App takes. CPU or memory that it does not name counts as none.
func amountsOf(spec appv1.AppSpec) quota.Amounts {
	cpu, memory := ptr.Deref(spec.CPU, resource.Quantity{}), ptr.Deref(spec.Memory, resource.Quantity{})
	return quota.OfApp(ptr.Deref(spec.Replicas, 1), cpu.MilliValue(), memory.Value())
}

// claim is what one write asks of its namespace's quota.
type claim struct {
	namespace, name string
	uid             types.UID
	// replaces is the resourceVersion that an update needs to find, and empty for a create.
	replaces   string
	has, wants quota.Amounts
	dryRun     bool
}

func claimOf(w write) claim {
	c := claim{namespace: w.app.Namespace, name: w.app.Name, uid: w.app.UID, wants: amountsOf(w.app.Spec), dryRun: w.dryRun}
	if w.old != nil {
		c.uid, c.replaces, c.has = w.old.UID, w.old.ResourceVersion, amountsOf(w.old.Spec)
	}
	return c
}

// usage is what a namespace's other Apps take.
type usage struct {
	stored quota.Amounts
	// total adds the writes that are admitted and not yet seen stored.
	total quota.Amounts
}

// unsizedReplicas counts an App's replicas that name no CPU, and those that name no memory.
func unsizedReplicas(app *appv1.App) (withoutCPU, withoutMemory int32) {
	if app != nil && app.Spec.CPU == nil {
		withoutCPU = ptr.Deref(app.Spec.Replicas, 1)
	}
	if app != nil && app.Spec.Memory == nil {
		withoutMemory = ptr.Deref(app.Spec.Replicas, 1)
	}
	return withoutCPU, withoutMemory
}

// checkSized refuses more replicas that name no amount, under a limit on that
// amount, since they could use any. The old App is nil in a create.
func checkSized(app, old *appv1.App, limits protocol.Limits) error {
	withoutCPU, withoutMemory := unsizedReplicas(app)
	oldWithoutCPU, oldWithoutMemory := unsizedReplicas(old)
	var missing []string
	if limits.CPUMillicores != nil && withoutCPU > oldWithoutCPU {
		missing = append(missing, "spec.cpu")
	}
	if limits.MemoryMB != nil && withoutMemory > oldWithoutMemory {
		missing = append(missing, "spec.memory")
	}
	if missing == nil {
		return nil
	}
	return refuse("the quota of namespace %q cannot count App %q: set %s", app.Namespace, app.Name, strings.Join(missing, " and "))
}

// checkLimits refuses a claim that would take the namespace past a limit. It looks
// only at what grows, so that an App can shrink under a lowered limit.
func checkLimits(c claim, others usage, limits protocol.Limits) error {
	var exceeded []string
	for _, l := range []struct {
		measure    quota.Measure
		limit      *int64
		name, unit string
	}{
		{quota.Apps, limits.Resources, "Apps", ""}, {quota.Replicas, limits.Replicas, "replicas", ""},
		{quota.Millicores, limits.CPUMillicores, "cpu", "m"}, {quota.Mebibytes, limits.MemoryMB, "memory", "Mi"},
	} {
		m := l.measure
		if l.limit == nil || c.wants[m] <= c.has[m] || others.total.Plus(c.wants)[m] <= *l.limit {
			continue
		}
		text := fmt.Sprintf("%s: limit %d%s, used %d%[3]s, requested %[5]d%[3]s more",
			l.name, *l.limit, l.unit, others.total.Plus(c.has)[m], c.wants[m]-c.has[m])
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

//go:build chaos

package chaos_test

import (
	"fmt"
	"strings"

	"github.com/appbahn/tunnel/e2e/chaos"
	"github.com/appbahn/tunnel/e2e/faultproxy"
)

func summarize(histories []chaos.History, verdict chaos.Verdict, w *world, clients *clients) string {
	var sent, accepted, changes, faults, spoiled int
	for _, history := range histories {
		sent += len(history.Commands)
		changes += len(history.Changes)
		for _, command := range history.Commands {
			if command.CorrelationID != "" {
				accepted++
			}
		}
	}
	for _, count := range w.struck {
		faults += count
	}
	for _, request := range w.proxy.Requests() {
		if request.Action != (faultproxy.Action{}) {
			spoiled++
		}
	}

	var summary strings.Builder
	row := func(count int, what string) { fmt.Fprintf(&summary, "%7d  %s\n", count, what) }
	row(accepted, "commands accepted")
	row(sent-accepted, "commands refused")
	row(int(clients.attempts.Load())-sent, "attempts repeated for want of an answer")
	row(changes, "changes seen by the checker's watch")
	row(faults, "faults")
	for _, kind := range faultKinds {
		row(w.struck[kind.name], "  "+kind.name)
	}
	row(spoiled, "requests picked for a network fault")
	row(verdict.LateCreates, "late creates by a frozen ex-leader (the documented gap)")
	row(len(verdict.Violations), "violations")
	return summary.String()
}

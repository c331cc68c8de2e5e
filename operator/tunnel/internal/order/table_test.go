package order_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/appbahn/tunnel/operator/tunnel/internal/order"
)

type command struct {
	ticket  order.Ticket[*command]
	running bool
}

func conflict(a, b *command) bool {
	return slices.ContainsFunc(a.ticket.Claims, func(x order.Claim) bool {
		return slices.ContainsFunc(b.ticket.Claims, func(y order.Claim) bool {
			return x.Key == y.Key && (x.Exclusive || y.Exclusive)
		})
	})
}

func TestCommandRunsExactlyWhenNoEarlierOneConflicts(t *testing.T) {
	keys := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		var table order.Table[*command]
		var open []*command
		start := func(c *command) { c.running = true }
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				c := &command{}
				c.ticket = order.Ticket[*command]{Owner: c, Claims: order.Claims(keys.Draw(t, "exclusive"), keys.Draw(t, "shared"))}
				c.running = table.Acquire(&c.ticket)
				open = append(open, c)
			},
			"finish": func(t *rapid.T) {
				if i := rapid.IntRange(0, len(open)).Draw(t, "index"); i < len(open) && open[i].running {
					table.Release(&open[i].ticket, start)
					open = slices.Delete(open, i, i+1)
				}
			},
			"end the session": func(*rapid.T) {
				table.DropWaiters()
				open = slices.DeleteFunc(open, func(c *command) bool {
					if !c.running {
						table.Release(&c.ticket, start)
					}
					return !c.running
				})
			},
			"": func(t *rapid.T) {
				for i, c := range open {
					blocked := slices.ContainsFunc(open[:i], func(earlier *command) bool { return conflict(earlier, c) })
					require.Equal(t, !blocked, c.running, "command %d", i)
				}
			},
		})
	})
}

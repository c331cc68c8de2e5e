//go:build chaos

package chaos_test

import (
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/chaos"
)

const (
	shortRunCommands = 1000
	violationsShown  = 20
)

// TestChaos runs in rounds. In each, the clients send a batch of commands, and
// one or two faults strike in the middle of it.
func TestChaos(t *testing.T) {
	seed := setting(t, "CHAOS_SEED", rand.IntN(1<<30))
	commands := setting(t, "CHAOS_COMMANDS", shortRunCommands)
	faults := setting(t, "CHAOS_FAULTS", len(faultKinds))
	require.GreaterOrEqual(t, commands, faults, "CHAOS_COMMANDS must be at least CHAOS_FAULTS")
	t.Logf("CHAOS_SEED=%d CHAOS_COMMANDS=%d CHAOS_FAULTS=%d", seed, commands, faults)

	random := rand.New(rand.NewPCG(uint64(seed), 0))
	rounds := planRounds(random, faults)
	world := startWorld(t)
	clients := newClients(t, world)
	began := time.Now()
	for i, round := range rounds {
		size := commands*(i+1)/len(rounds) - commands*i/len(rounds)
		t.Logf("%4.0f s: round %d of %d: %v", time.Since(began).Seconds(), i+1, len(rounds), round)
		sent := clients.send(clients.plan(random, size))
		world.await(func() bool { return sent.count() >= int(round.onset*float64(size)) })
		round.strike(world)
		if !world.await(sent.done) || !world.await(func() bool { return world.backlogAtMost(size / 2) }) {
			t.Errorf("the tunnel did not recover from round %d", i+1)
			break
		}
	}
	require.True(t, world.await(clients.idle), "the clients got no answer")
	world.await(func() bool { return world.backlogAtMost(0) })
	for _, platform := range world.platforms {
		require.True(t, platform.Running(), "a platform exited by itself")
	}

	histories, verdict := judge(world, clients)
	t.Logf("seed %d, %.0f s\n%s", seed, time.Since(began).Seconds(), summarize(histories, verdict, world, clients))
	for _, violation := range verdict.Violations[:min(len(verdict.Violations), violationsShown)] {
		t.Error(violation)
	}
}

// judge checks the histories, and gives the mirror and the watch time to catch up. What the commands did
// is in the past by now, so waiting cannot hide a violation.
func judge(world *world, clients *clients) (histories []chaos.History, verdict chaos.Verdict) {
	var err error
	world.await(func() bool {
		histories, verdict = make([]chaos.History, len(world.sites)), chaos.Verdict{}
		for i, site := range world.sites {
			if histories[i], err = site.history(world.platforms[0].Admin, clients.sentTo(site)); err != nil {
				return false
			}
			found := chaos.Check(histories[i])
			verdict.Violations = append(verdict.Violations, found.Violations...)
			verdict.LateCreates += found.LateCreates
		}
		return len(verdict.Violations) == 0
	})
	assert.NoError(world.t, err, "read the final state")
	return histories, verdict
}

func setting(t *testing.T, name string, otherwise int) int {
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	value, err := strconv.Atoi(text)
	require.True(t, err == nil && value > 0, "%s must be a positive integer, not %q", name, text)
	return value
}

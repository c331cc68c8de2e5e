//go:build chaos

package chaos_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/chaos"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

const (
	clientCount = 8
	// Few objects, so that clients often race for one.
	objectsPerCluster = 24
	// The pause spreads a batch over the time that its faults last.
	meanPause      = 100 * time.Millisecond
	attemptTimeout = 3 * time.Second
)

// flaw is what makes the platform refuse a command that is otherwise valid.
type flaw int

const (
	noFlaw flaw = iota
	wrongToken
	usedIdempotencyKey
	oneBrokenObject
	flawCount = iota - 1
)

// plannedCommand is a command that a client is to send, after a pause.
type plannedCommand struct {
	chaos.Command
	site  *site
	flaw  flaw
	pause time.Duration
}

// clients send commands through the fault proxy, as careful callers do.
type clients struct {
	t                 *testing.T
	sites             []*site
	admin, badToken   *admin.Client
	planned           int
	working           sync.WaitGroup
	waiting, attempts atomic.Int64

	mu   sync.Mutex
	sent map[*site][]chaos.Command
}

func newClients(t *testing.T, world *world) *clients {
	httpClient := &http.Client{Timeout: attemptTimeout, Transport: &http.Transport{MaxIdleConnsPerHost: clientCount}}
	c := &clients{t: t, sites: world.sites, sent: map[*site][]chaos.Command{}}
	var err error
	c.admin, err = admin.NewClient(world.proxy.URL(), harness.AdminToken, httpClient)
	require.NoError(t, err)
	c.badToken, err = admin.NewClient(world.proxy.URL(), "not-the-token", httpClient)
	require.NoError(t, err)
	for _, site := range c.sites {
		_, err := c.admin.Enqueue(t.Context(), site.Name, admin.CommandRequest{Type: protocol.CommandPing},
			admin.EnqueueOptions{IdempotencyKey: site.Name})
		require.NoError(t, err)
	}
	t.Cleanup(c.working.Wait)
	return c
}

// plan returns that many valid commands, and a few flawed ones among them.
func (c *clients) plan(random *rand.Rand, valid int) (commands []plannedCommand) {
	for valid > 0 {
		c.planned++
		next := plannedCommand{site: c.sites[random.IntN(len(c.sites))], pause: time.Duration(random.Int64N(int64(2 * meanPause)))}
		next.ID, next.Delete = fmt.Sprintf("c%d", c.planned), random.IntN(4) == 0
		for _, index := range random.Perm(objectsPerCluster)[:1+random.IntN(2)] {
			next.Objects = append(next.Objects, objectName(index))
		}
		if random.IntN(20) == 0 {
			next.flaw = flaw(1 + random.IntN(flawCount))
		} else {
			valid--
		}
		commands = append(commands, next)
	}
	return commands
}

// batch is the progress of one call of send.
type batch struct {
	size     int
	answered atomic.Int64
}

func (b *batch) count() int { return int(b.answered.Load()) }
func (b *batch) done() bool { return b.count() == b.size }

// send shares the commands among the clients, and returns at once.
func (c *clients) send(commands []plannedCommand) *batch {
	progress := &batch{size: len(commands)}
	c.waiting.Add(int64(len(commands)))
	for client := range clientCount {
		c.working.Go(func() {
			for i := client; i < len(commands) && c.t.Context().Err() == nil; i += clientCount {
				time.Sleep(commands[i].pause)
				c.sendOne(commands[i])
				progress.answered.Add(1)
				c.waiting.Add(-1)
			}
		})
	}
	return progress
}

func (c *clients) idle() bool { return c.waiting.Load() == 0 }

func (c *clients) sendOne(p plannedCommand) {
	p.SentAt = time.Now()
	stored, err := c.attempt(p)
	for ; err != nil && !isRefusal(err); stored, err = c.attempt(p) {
		if c.t.Context().Err() != nil {
			return
		}
		time.Sleep(meanPause)
	}
	p.AnsweredAt = time.Now()
	assert.Equal(c.t, p.flaw == noFlaw, err == nil, "the answer to %s, with flaw %d: %v", p.ID, p.flaw, err)
	if err == nil {
		p.CorrelationID, p.Sequence = stored.CorrelationID, stored.Sequence
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sent[p.site] = append(c.sent[p.site], p.Command)
}

func (c *clients) attempt(p plannedCommand) (*admin.Command, error) {
	c.attempts.Add(1)
	var manifests []json.RawMessage
	for _, name := range p.Objects {
		manifests = append(manifests, manifest(p.site.Namespace, name, p.ID))
	}
	caller, options, request := c.admin, admin.EnqueueOptions{IdempotencyKey: p.ID}, harness.ApplyCommand(manifests...)
	if p.Delete {
		request = harness.DeleteCommand(manifests...)
	}
	switch p.flaw {
	case wrongToken:
		caller = c.badToken
	case usedIdempotencyKey:
		options.IdempotencyKey = p.site.Name
	case oneBrokenObject:
		request = harness.ApplyCommand(append(manifests, json.RawMessage(`{"kind":"ConfigMap"}`))...)
	}
	return caller.Enqueue(c.t.Context(), p.site.Name, request, options)
}

// isRefusal reports whether the command is known not to be stored. A 503, a
// proxy's answer, a broken connection and a request that arrived cut off all
// say nothing about an earlier attempt.
func isRefusal(err error) bool {
	problem, ok := errors.AsType[*protocol.Problem](err)
	return ok && slices.Contains([]protocol.Code{protocol.CodeInvalid, protocol.CodeUnauthenticated, protocol.CodeIdempotency,
		protocol.CodeNotFound, protocol.CodeConflict, protocol.CodeForbidden}, problem.Code)
}

func (c *clients) sentTo(site *site) []chaos.Command {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.sent[site])
}

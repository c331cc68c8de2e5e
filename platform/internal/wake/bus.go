// Package wake tells every replica which clusters have changed. A wake-up is
// only a hint to read the tables, and each reader also polls.
package wake

import (
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/appbahn/tunnel/platform/internal/batch"
	"github.com/appbahn/tunnel/platform/internal/store"
)

const (
	// publishSpacing bounds notices under load: each holds a server-wide lock through its commit.
	publishSpacing = 5 * time.Millisecond
	probeInterval  = 5 * time.Second
	probeTimeout   = 3 * time.Second
	// outsider signs the notices of transactions, which this replica must hear too.
	outsider = "tx"
)

// Bus carries wake-ups. A notice is its sender's id and cluster names, between
// spaces; one without names is a probe.
type Bus struct {
	store       *store.Store
	log         *slog.Logger
	gauge       prometheus.Gauge
	id          string
	subscribers []func(names []string)
	outbox      *batch.Set
	listening   chan struct{}
	echoes      chan struct{}
	working     atomic.Bool
}

// New returns a bus that reaches other replicas once it runs.
func New(s *store.Store, log *slog.Logger, working prometheus.Gauge) *Bus {
	working.Set(1)
	return &Bus{
		store: s, log: log, gauge: working, id: rand.Text(), outbox: batch.NewSet(),
		listening: make(chan struct{}, 1), echoes: make(chan struct{}, 1),
	}
}

// Subscribe adds a function, which must not block, before the bus is in use.
func (b *Bus) Subscribe(changed func(names []string)) { b.subscribers = append(b.subscribers, changed) }

// Changed wakes every replica, this one included. Call it after the commit.
func (b *Bus) Changed(names ...string) {
	b.deliver(names)
	b.ChangedElsewhere(names...)
}

// ChangedElsewhere wakes the other replicas, for a change that this one has acted on.
func (b *Bus) ChangedElsewhere(names ...string) {
	if b.store.CanNotify() {
		b.outbox.Add(names...)
	}
}

// ChangedOnCommit wakes every replica if and when tx commits.
func (b *Bus) ChangedOnCommit(ctx context.Context, tx *store.Store, name string) error {
	return tx.Notify(ctx, outsider+" "+name)
}

// Working reports whether this replica has lately heard its own probe.
func (b *Bus) Working() bool { return b.working.Load() }

func (b *Bus) deliver(names []string) {
	for _, changed := range b.subscribers {
		changed(names)
	}
}

// Run sends and hears notices until ctx ends.
func (b *Bus) Run(ctx context.Context) {
	if !b.store.CanNotify() {
		return
	}
	var loops sync.WaitGroup
	loops.Go(func() { b.publish(ctx) })
	loops.Go(func() { b.listen(ctx) })
	loops.Wait()
}

func (b *Bus) publish(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.outbox.Ready():
		}
		for names := b.outbox.Take(); len(names) > 0; {
			notice := []byte(b.id)
			for ; len(names) > 0 && len(notice)+len(names[0]) < store.MaxNoticeBytes; names = names[1:] {
				notice = append(append(notice, ' '), names[0]...)
			}
			b.send(ctx, string(notice))
		}
		time.Sleep(publishSpacing)
	}
}

func (b *Bus) send(ctx context.Context, notice string) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := b.store.Notify(ctx, notice); err != nil {
		b.log.Debug("A wake-up was not sent; polling covers it", "error", err)
	}
}

func (b *Bus) hear(notice string) {
	sender, names, _ := strings.Cut(notice, " ")
	switch {
	case sender == b.id:
		signal(b.echoes)
	case names != "":
		b.deliver(strings.Split(names, " "))
	}
}

func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

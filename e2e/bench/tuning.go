package main

import (
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// tuningSections try the peers' settings one at a time, around those that the
// other sections use. Run them again on other hardware before comparing there.
func (l *lab) tuningSections() []section {
	single := section{name: "tune-river", about: "River's throughput by connections, workers and fetch cooldown", onRequest: true}
	for _, tuning := range riverSingle.neighbours() {
		single.trials = append(single.trials, l.throughput(tuning.String(), 1, l.river(tuning)))
	}
	bulk := section{name: "tune-river-bulk", about: "the same, with InsertMany", onRequest: true}
	for _, tuning := range riverBulk.neighbours() {
		bulk.trials = append(bulk.trials, l.throughput(tuning.String(), bulkSize, l.river(tuning)))
	}
	nats := section{name: "tune-nats", about: "JetStream's throughput, syncing every write, by retention", onRequest: true}
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		nats.trials = append(nats.trials, l.throughput(retention.String(), 1, l.nats(natsTuning{syncAlways: true, retention: retention})))
	}
	return []section{single, bulk, nats}
}

func (t riverTuning) String() string {
	return fmt.Sprintf("%d-%d-%s", t.connections, t.workers, t.cooldown)
}

// neighbours returns the tuning itself, and each of its settings moved down and up.
func (t riverTuning) neighbours() []riverTuning {
	const mostWorkers = 10_000 // River refuses more.
	return []riverTuning{
		t,
		{t.connections / 2, t.workers, t.cooldown}, {t.connections * 2, t.workers, t.cooldown},
		{t.connections, t.workers / 4, t.cooldown}, {t.connections, min(t.workers*4, mostWorkers), t.cooldown},
		{t.connections, t.workers, max(t.cooldown/4, time.Millisecond)}, {t.connections, t.workers, t.cooldown * 4},
	}
}

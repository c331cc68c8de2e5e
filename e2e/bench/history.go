package main

import (
	"context"
	"errors"
	"time"

	"github.com/appbahn/tunnel/platform"
)

// historyAge is within the default retention.
const historyAge = 48 * time.Hour

// seedHistorySQL writes rows as an ack leaves them, for the clusters that the trial then uses.
const seedHistorySQL = `
WITH clusters AS (SELECT 'cluster-' || lpad(n::text, 5, '0') AS name FROM generate_series(0, 99) n),
c AS (INSERT INTO cluster (name, status, delivered_sequence, created_at) SELECT name, 'PENDING', $1::bigint / 100, now() FROM clusters),
q AS (INSERT INTO tunnel_queue (cluster_name, last_sequence) SELECT name, $1 / 100 FROM clusters),
r AS (INSERT INTO tunnel_report (cluster_name) SELECT name FROM clusters)
INSERT INTO tunnel_command (id, cluster_name, sequence, type, state, created_at, finished_at, response)
SELECT (lpad(to_hex($2::bigint + n), 12, '0') || '7' || substr(md5(n::text), 1, 19))::uuid,
	'cluster-' || lpad((n % 100)::text, 5, '0'), n / 100 + 1, 'bench.example/work', 'Succeeded',
	to_timestamp(($2 + n) / 1000.0), to_timestamp(($2 + n) / 1000.0), '{"status":"Ok"}'
FROM generate_series(0, $1 - 1) n`

// historyTemplate returns a database of finished commands, which is made once.
func (l *lab) historyTemplate(ctx context.Context) (string, error) {
	if l.historyDatabase != "" {
		return l.historyDatabase, nil
	}
	db, err := l.newDatabase(ctx, &l.undo, emptyTemplate)
	if err != nil {
		return "", err
	}
	migrated, err := platform.New(ctx, platform.Config{DatabaseURL: db.url})
	if err != nil {
		return "", err
	}
	_, seedErr := db.ExecContext(ctx, seedHistorySQL, l.history, time.Now().Add(-historyAge).UnixMilli())
	_, vacuumErr := db.ExecContext(ctx, "VACUUM ANALYZE")
	l.historyDatabase = db.name
	return db.name, errors.Join(seedErr, vacuumErr, migrated.Close(), db.Close())
}

func (l *lab) historySection() section {
	empty, full, pruning := site{clusters: 100}, site{clusters: 100, history: true}, site{clusters: 100, history: true, pruning: true}
	return section{name: "history", about: "100 clusters with no finished commands, with a million, and while retention deletes those", trials: []trial{
		l.both("empty", empty), l.both("stored", full), l.both("pruning", pruning),
	}}
}

// both measures delivery and then throughput, on one set-up.
func (l *lab) both(name string, s site) trial {
	return trial{name, func(ctx context.Context, undo *cleanup) ([]figure, error) {
		q, err := l.tunnel(s)(ctx, undo)
		if err != nil {
			return nil, err
		}
		latency, sent, err := q.measureDelivery(ctx, l.round/3)
		if err != nil {
			return nil, err
		}
		rate, err := q.measureThroughput(ctx, l.round, 1, sent)
		if err != nil {
			return nil, err
		}
		// Between none and all, this shows that retention ran throughout.
		left, err := l.newest.count(ctx, "SELECT count(*) FROM tunnel_command WHERE finished_at < now() - interval '1 day'")
		return append(append(rate, latency...), figure{"old commands left", float64(left)}), err
	}}
}

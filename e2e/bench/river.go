package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// riverTuning is the best that was found for one trial. River's defaults, such
// as a fetch cooldown of 100 ms, would be several times slower.
type riverTuning struct {
	connections int32
	workers     int
	cooldown    time.Duration
}

var (
	riverSingle = riverTuning{connections: 16, workers: 2000, cooldown: 20 * time.Millisecond}
	riverBulk   = riverTuning{connections: 16, workers: 5000, cooldown: 2 * time.Millisecond}
	riverIdle   = riverTuning{connections: 8, workers: 100, cooldown: river.FetchCooldownMin}
)

type riverJob struct {
	work
	Timed bool `json:"timed,omitempty"`
}

func (riverJob) Kind() string { return "work" }

// river works its jobs in this process, which spares it the hop that the tunnel makes.
func (l *lab) river(tuning riverTuning) opener {
	return func(ctx context.Context, undo *cleanup) (*queue, error) {
		db, err := l.newDatabase(ctx, undo, emptyTemplate)
		if err != nil {
			return nil, err
		}
		latencies := make(chan time.Duration, 1)
		client, err := startRiver(ctx, undo, db.url, tuning, func(_ context.Context, job *river.Job[riverJob]) error {
			if job.Args.Timed {
				latencies <- time.Since(time.Unix(0, job.Args.SentAt))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		return &queue{
			enqueue: func(ctx context.Context, _ int, items []work) error { return insertJobs(ctx, client, items) },
			drained: func(ctx context.Context) (bool, error) {
				left, err := db.count(ctx, `SELECT count(*) FROM (SELECT FROM river_job
					WHERE state IN ('available', 'running', 'retryable', 'scheduled') ORDER BY state LIMIT 1) unfinished`)
				return left == 0, err
			},
			acked: func(ctx context.Context) (int64, error) {
				return db.count(ctx, "SELECT count(*) FROM river_job WHERE state = 'completed'")
			},
			deliver: func(ctx context.Context, item work) (time.Duration, error) {
				if _, err := client.Insert(ctx, riverJob{work: item, Timed: true}, nil); err != nil {
					return 0, err
				}
				select {
				case latency := <-latencies:
					return latency, nil
				case <-ctx.Done():
					return 0, ctx.Err()
				}
			},
		}, nil
	}
}

func startRiver(ctx context.Context, undo *cleanup, url string, tuning riverTuning, handle func(context.Context, *river.Job[riverJob]) error) (*river.Client[pgx.Tx], error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.MaxConns = tuning.connections
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	undo.add(pool.Close)
	quiet := slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: quiet})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(handle))
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Workers: workers, Logger: quiet, FetchCooldown: tuning.cooldown, FetchPollInterval: 100 * time.Millisecond,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: tuning.workers}},
	})
	if err != nil {
		return nil, err
	}
	undo.add(func() { _ = client.Stop(ctx) })
	return client, client.Start(ctx)
}

func insertJobs(ctx context.Context, client *river.Client[pgx.Tx], items []work) (err error) {
	if len(items) == 1 {
		_, err = client.Insert(ctx, riverJob{work: items[0]}, nil)
		return err
	}
	jobs := make([]river.InsertManyParams, len(items))
	for i, item := range items {
		jobs[i].Args = riverJob{work: item}
	}
	_, err = client.InsertMany(ctx, jobs)
	return err
}

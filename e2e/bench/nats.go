package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

type natsTuning struct {
	// Without syncAlways it confirms a write that a power cut would lose.
	syncAlways bool
	// The default, limits, keeps what was acked, as the other systems do.
	retention jetstream.RetentionPolicy
}

// nats runs JetStream with a file store in this process, reached over loopback.
func (l *lab) nats(tuning natsTuning) opener {
	return func(ctx context.Context, undo *cleanup) (*queue, error) {
		url, err := l.startNATS(undo, tuning.syncAlways)
		if err != nil {
			return nil, err
		}
		publisher, err := connectJetStream(undo, url)
		if err != nil {
			return nil, err
		}
		stream := jetstream.StreamConfig{Name: "work", Storage: jetstream.FileStorage, Retention: tuning.retention}
		if _, err := publisher.CreateStream(ctx, stream); err != nil {
			return nil, err
		}
		consumer, err := consume(ctx, undo, url)
		if err != nil {
			return nil, err
		}
		return &queue{
			enqueue: func(ctx context.Context, _ int, items []work) error {
				payload, _ := json.Marshal(items[0])
				_, err := publisher.Publish(ctx, "work", payload)
				return err
			},
			drained: func(ctx context.Context) (bool, error) {
				info, err := consumer.Info(ctx)
				return err == nil && info.NumPending == 0 && info.NumAckPending == 0, err
			},
			acked: func(ctx context.Context) (int64, error) {
				info, err := consumer.Info(ctx)
				if err != nil {
					return 0, err
				}
				return int64(info.AckFloor.Stream), nil
			},
		}, nil
	}
}

func (l *lab) startNATS(undo *cleanup, syncAlways bool) (string, error) {
	dir, err := l.tempDir(undo)
	if err != nil {
		return "", err
	}
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, SyncAlways: syncAlways, NoLog: true, NoSigs: true,
	})
	if err != nil {
		return "", err
	}
	s.Start()
	undo.add(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(time.Minute) {
		return "", errors.New("NATS did not start")
	}
	return s.ClientURL(), nil
}

func connectJetStream(undo *cleanup, url string) (jetstream.JetStream, error) {
	connection, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	undo.add(connection.Close)
	return jetstream.New(connection)
}

func consume(ctx context.Context, undo *cleanup, url string) (jetstream.Consumer, error) {
	subscriber, err := connectJetStream(undo, url)
	if err != nil {
		return nil, err
	}
	consumer, err := subscriber.CreateConsumer(ctx, "work", jetstream.ConsumerConfig{
		Durable: "worker", AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: 20_000,
	})
	if err != nil {
		return nil, err
	}
	consuming, err := consumer.Consume(func(message jetstream.Msg) {
		if json.Unmarshal(message.Data(), new(work)) == nil {
			_ = message.Ack() // A lost ack shows as a redelivery, or in the final count.
		}
	}, jetstream.PullMaxMessages(2000))
	if err != nil {
		return nil, err
	}
	undo.add(consuming.Stop)
	return consumer, nil
}

package tunnel

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/backoff"
	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
)

// Client is one cluster's end of the tunnel. Its methods are safe for
// concurrent use.
type Client struct {
	config     Config
	instanceID string
	log        *slog.Logger
	metrics    *metrics

	handlers  registry
	api       *api
	keys      *keyring
	queue     *queue
	acks      *acker
	snapshots *snapshots
	events    *uploader
	status    statusBoard

	// background counts the goroutines that Start waits for. Most exist only
	// while there is work, which keeps an idle client cheap.
	background sync.WaitGroup
}

// New checks the configuration and returns a client that does nothing until
// [Client.Start].
func New(config Config) (*Client, error) {
	config = config.withDefaults()
	if err := config.validate(); err != nil {
		return nil, err
	}
	path, err := link.New(link.Config{
		BaseURL: config.PlatformURL, AllowHTTP: config.AllowHTTP, CAFile: config.CAFile,
		Proxy: config.Proxy, UserAgent: "appbahn-operator/" + protocol.Release,
	})
	if err != nil {
		return nil, err
	}
	c := &Client{config: config, instanceID: rand.Text(), log: config.Logger.With("cluster", config.ClusterName)}
	c.api = &api{Client: c, link: path}
	c.keys = &keyring{Client: c}
	c.queue = newQueue(c)
	c.acks = &acker{Client: c, reconnected: newSignal()}
	c.snapshots = &snapshots{Client: c, received: newSignal()}
	c.events = newUploader(c)
	if err := c.handleBuiltIns(); err != nil {
		return nil, err
	}
	if config.Metrics != nil {
		if c.metrics, err = registerMetrics(c); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// NeedLeaderElection makes a controller-runtime Manager start the client on
// the leader only, since a cluster has one session.
func (c *Client) NeedLeaderElection() bool { return true }

// Start runs the tunnel until ctx ends, waiting out every refusal and outage.
// It then finishes the commands that it began, flushes acks and events, says
// goodbye and returns nil. It fails only on an error from the [KeyStore] that
// is not marked with [Retry], or when it is called twice.
func (c *Client) Start(ctx context.Context) error {
	if !c.handlers.freeze() {
		return errors.New("the tunnel client was already started")
	}
	c.status.set(StateConnecting, "starting")
	defer c.status.set(StateStopped, "")
	if err := c.prepare(ctx); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}

	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	running, stopHandlers := context.WithCancel(lasting)
	defer stopHandlers()
	c.queue.lifetime, c.acks.lifetime = running, lasting
	c.background.Go(func() { c.events.run(lasting) })

	connection := connector{Client: c}
	connection.run(ctx)

	stoppingSince := time.Now()
	c.drain(lasting, stopHandlers)
	stop()
	c.acks.stop()
	c.background.Wait()
	if connection.opened {
		c.sayGoodbye(context.WithoutCancel(ctx), stoppingSince)
	}
	c.api.link.Reset()
	return nil
}

// prepare reads what the client must know before it connects.
func (c *Client) prepare(ctx context.Context) error {
	retry := backoff.Backoff{First: 250 * time.Millisecond, Cap: 10 * time.Second}
	for {
		err := c.keys.load(ctx)
		if err == nil {
			err = Retry(c.snapshots.load(ctx))
		}
		if !shouldRetry(err) || ctx.Err() != nil {
			return err
		}
		c.status.set(StateConnecting, err.Error())
		c.log.Warn("cannot start the tunnel yet", "error", err)
		if !backoff.Sleep(ctx, retry.Next(), nil) {
			return err
		}
	}
}

package tunnel_test

import (
	"bytes"
	"context"
	"crypto/rsa"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol/token"
)

const timeout = 90 * time.Second

var testKey = sync.OnceValue(func() *rsa.PrivateKey {
	key, err := token.GenerateKey()
	if err != nil {
		panic(err)
	}
	return key
})

func eventually(t testing.TB, condition func() bool, what string) {
	t.Helper()
	require.Eventually(t, condition, timeout, 2*time.Millisecond, "waiting for %s", what)
}

func receive[T any](t testing.TB, from <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(timeout):
		require.FailNow(t, "timed out waiting for "+what)
	}
	return value
}

// gate blocks its waiters until it is opened, at the latest when the test ends.
type gate struct {
	opened <-chan struct{}
	open   func()
}

func newGate(t testing.TB) gate {
	ctx, cancel := context.WithCancel(t.Context())
	return gate{opened: ctx.Done(), open: cancel}
}

// operator is a client under test, with a handler that records what it starts.
type operator struct {
	*tunnel.Client
	t    testing.TB
	stop func()

	mu      sync.Mutex
	logs    bytes.Buffer
	started []string
	gates   map[string]gate
}

const typeWork = "test.example/work"

func newOperator(p *platform, changes ...func(*tunnel.Config)) *operator {
	o := &operator{t: p.t, gates: map[string]gate{}}
	config := tunnel.Config{
		PlatformURL: p.server.URL, Keys: tunnel.StaticKey(testKey()), Logger: slog.New(slog.NewTextHandler(o, nil)),
		ShutdownGrace: timeout,
	}
	for _, change := range changes {
		change(&config)
	}
	var err error
	o.Client, err = tunnel.New(config)
	require.NoError(p.t, err)
	require.NoError(p.t, tunnel.Handle(o.Client, typeWork, o.work, tunnel.HandlerOptions[tunnel.OrderKeys]{
		Order: func(keys tunnel.OrderKeys) tunnel.OrderKeys { return keys },
	}))
	return o
}

func shortGrace(config *tunnel.Config) { config.ShutdownGrace = time.Second }

func (o *operator) start() *operator {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- o.Start(ctx) }()
	o.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil || o.t.Failed() {
			o.t.Errorf("Start returned %v after logging:\n%s", err, o.log())
		}
	})
	o.t.Cleanup(o.stop)
	return o
}

func (o *operator) work(ctx context.Context, _ tunnel.OrderKeys) (struct{}, error) {
	id := tunnel.CommandFrom(ctx).CorrelationID
	o.mu.Lock()
	o.started = append(o.started, id)
	held, ok := o.gates[id]
	o.mu.Unlock()
	if ok {
		select {
		case <-held.opened:
		case <-ctx.Done():
		}
	}
	return struct{}{}, ctx.Err()
}

// hold keeps that command in its handler until the gate opens.
func (o *operator) hold(id string) gate {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.gates[id] = newGate(o.t)
	return o.gates[id]
}

func (o *operator) runs() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.started)
}

func (o *operator) awaitRun(id string) {
	o.t.Helper()
	eventually(o.t, func() bool { return slices.Contains(o.runs(), id) }, id+" to start")
}

func (o *operator) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.logs.Write(line)
}

func (o *operator) log() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.logs.String()
}

func (o *operator) awaitLog(text string) {
	o.t.Helper()
	eventually(o.t, func() bool { return strings.Contains(o.log(), text) }, "the log to say "+text)
}

func (o *operator) awaitState(state tunnel.State) {
	o.t.Helper()
	eventually(o.t, func() bool { return o.Status().State == state }, "the state "+string(state))
}

const (
	onA = `{"Exclusive":["a"]}`
	onB = `{"Exclusive":["b"]}`
)

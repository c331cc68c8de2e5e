package tunnel_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/token"
)

func keysIn(store tunnel.KeyStore) func(*tunnel.Config) {
	return func(config *tunnel.Config) { config.Keys = store }
}

func testKeyFile(t *testing.T) (tunnel.KeyStore, string) {
	path := filepath.Join(t.TempDir(), "new-folder", "key.pem")
	store := tunnel.KeyFile(path)
	_, err := store.Update(t.Context(), func(tunnel.Keys) tunnel.Keys { return tunnel.Keys{Current: testKey()} })
	require.NoError(t, err)
	return store, path
}

func load(t *testing.T, store tunnel.KeyStore) tunnel.Keys {
	keys, err := store.Load(t.Context())
	require.NoError(t, err)
	return keys
}

func TestRotationThatIsInterruptedBeforeItsAckOffersTheSameKey(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	store, _ := testKeyFile(t)
	stored := holdAck(p, "rotate")
	first := newOperator(p, keysIn(store), shortGrace).start()
	p.accept().command(protocol.CommandRotateKey, "rotate", "{}")
	first.awaitLog("cannot deliver an ack yet")
	first.stop()
	staged := load(t, store)
	require.True(t, testKey().Equal(staged.Current))

	second := newOperator(p, keysIn(store)).start()
	s := p.accept()
	stored.open()
	s.command(protocol.CommandRotateKey, "rotate", "{}")
	second.awaitLog("rotated the key")
	s.settle()
	require.True(t, staged.Next.Equal(load(t, store).Current))
	require.Nil(t, load(t, store).Next)
	require.Equal(t, token.Fingerprint(&staged.Next.PublicKey), second.Status().Fingerprint)
}

// stuckStore cannot promote, which is what a crash at that step looks like.
type stuckStore struct {
	tunnel.KeyStore
	updates atomic.Int32
}

func (s *stuckStore) Update(ctx context.Context, change func(tunnel.Keys) tunnel.Keys) (tunnel.Keys, error) {
	if s.updates.Add(1) > 1 {
		return tunnel.Keys{}, errors.New("the disk is full")
	}
	return s.KeyStore.Update(ctx, change)
}

func TestRotationThatIsInterruptedAfterItsAckFinishesAtTheNextStart(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	store, _ := testKeyFile(t)
	first := newOperator(p, keysIn(&stuckStore{KeyStore: store})).start()
	s := p.accept()
	s.command(protocol.CommandRotateKey, "rotate", "{}")
	first.awaitLog("the disk is full")
	s.settle()
	first.stop()
	staged := load(t, store)

	second := newOperator(p, keysIn(store)).start()
	p.accept().settle()
	require.True(t, staged.Next.Equal(load(t, store).Current))
	require.NotContains(t, second.log(), "waiting for approval")
}

func TestRotationsInARowEachMakeAKey(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	o := newOperator(p).start()
	s := p.accept()
	s.command(protocol.CommandRotateKey, "1", "{}")
	s.command(protocol.CommandRotateKey, "2", "{}")
	require.NotEqual(t, p.awaitAck("1").Payload, p.awaitAck("2").Payload)
	eventually(t, func() bool { return strings.Count(o.log(), "rotated the key") == 2 }, "both rotations")
	s.settle()
}

func TestClientsThatRaceEndWithOneKey(t *testing.T) {
	t.Parallel()
	p := newPlatform(t)
	path := filepath.Join(t.TempDir(), "key.pem")
	one, two := newOperator(p, keysIn(tunnel.KeyFile(path))).start(), newOperator(p, keysIn(tunnel.KeyFile(path))).start()
	one.awaitState(tunnel.StatePending)
	two.awaitState(tunnel.StatePending)
	require.Equal(t, one.Status().Fingerprint, two.Status().Fingerprint)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, "-rw-------", fmt.Sprint(info.Mode()))
}

func TestKeyFileUpdatesDoNotOverlap(t *testing.T) {
	t.Parallel()
	_, path := testKeyFile(t)
	var staged atomic.Int32
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			_, err := tunnel.KeyFile(path).Update(t.Context(), func(keys tunnel.Keys) tunnel.Keys {
				if keys.Next == nil {
					staged.Add(1)
				}
				return tunnel.Keys{Current: keys.Current, Next: testKey()}
			})
			assert.NoError(t, err)
		})
	}
	writers.Wait()
	require.EqualValues(t, 1, staged.Load())
}

func TestKeyThatDoesNotParseIsNeverReplaced(t *testing.T) {
	t.Parallel()
	store, path := testKeyFile(t)
	require.NoError(t, os.WriteFile(path, []byte("garbage"), 0o600))
	require.ErrorContains(t, newOperator(newPlatform(t), keysIn(store)).Start(t.Context()), path+": the key is not PEM")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "garbage", string(text))
}

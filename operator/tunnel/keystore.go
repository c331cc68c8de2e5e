package tunnel

import (
	"context"
	"crypto/rsa"
	"sync"
)

// Keys is a cluster's identity. An absent key is nil.
type Keys struct {
	Current *rsa.PrivateKey
	// Next exists from the start of a rotation until the platform accepts it.
	Next *rsa.PrivateKey
}

// KeyStore keeps [Keys] across restarts. The client makes the keys. Mark an
// error that is likely to pass with [Retry]; any other stops [Client.Start].
type KeyStore interface {
	// Load never writes. With nothing stored it returns no keys and no error.
	// A key that does not parse is an error, so that it is never replaced.
	Load(ctx context.Context) (Keys, error)
	// Update stores what change makes of the stored keys, atomically and
	// durably, and returns that. It may call change again after a conflict.
	Update(ctx context.Context, change func(Keys) Keys) (Keys, error)
}

// StaticKey returns a store in memory that starts with key, or with a new key
// if that is nil. It suits tests and load generators: a rotation does not
// outlive the process.
func StaticKey(key *rsa.PrivateKey) KeyStore { return &memoryKeys{keys: Keys{Current: key}} }

type memoryKeys struct {
	mu   sync.Mutex
	keys Keys
}

func (m *memoryKeys) Load(context.Context) (Keys, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.keys, nil
}

func (m *memoryKeys) Update(_ context.Context, change func(Keys) Keys) (Keys, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keys = change(m.keys)
	return m.keys, nil
}

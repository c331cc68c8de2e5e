package tunnel

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/appbahn/tunnel/operator/tunnel/internal/keyring"
	"github.com/appbahn/tunnel/protocol/token"
)

// Keys is a cluster's identity. An absent key is nil.
type Keys struct {
	Current *rsa.PrivateKey
	// Next exists from the start of a rotation until the platform accepts it.
	Next *rsa.PrivateKey
}

// KeyStore keeps [Keys] across restarts. The client makes the keys. Mark a
// transient error with [Retry]; any other stops [Client.Start].
type KeyStore interface {
	// Load never writes. With nothing stored it returns no keys and no error.
	// A key that does not parse is an error, so that it is never replaced.
	Load(ctx context.Context) (Keys, error)
	// Update stores what change makes of the stored keys, atomically and
	// durably, and returns that. It may call change again after a conflict.
	Update(ctx context.Context, change func(Keys) Keys) (Keys, error)
}

// keyringStore is a KeyStore in the keyring's types.
type keyringStore struct{ store KeyStore }

func (s keyringStore) Load(ctx context.Context) (keyring.Keys, error) {
	keys, err := s.store.Load(ctx)
	return keyring.Keys(keys), err
}

func (s keyringStore) Update(ctx context.Context, change func(keyring.Keys) keyring.Keys) (keyring.Keys, error) {
	keys, err := s.store.Update(ctx, func(stored Keys) Keys { return Keys(change(keyring.Keys(stored))) })
	return keyring.Keys(keys), err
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

// KeyFile returns a store that keeps the key at path, as PEM with mode 0600,
// and during a rotation the next key at path + ".next". Processes that start
// together end with one key.
func KeyFile(path string) KeyStore { return keyFile{current: path, next: path + ".next"} }

type keyFile struct{ current, next string }

func (f keyFile) Load(context.Context) (Keys, error) {
	// In the reverse of the order of writing, so that a promotion between the
	// two reads cannot hide the new key.
	next, nextErr := readKey(f.next)
	current, err := readKey(f.current)
	return Keys{Current: current, Next: next}, errors.Join(err, nextErr)
}

func (f keyFile) Update(ctx context.Context, change func(Keys) Keys) (Keys, error) {
	if err := os.MkdirAll(filepath.Dir(f.current), 0o700); err != nil {
		return Keys{}, fmt.Errorf("make the key's folder: %w", err)
	}
	lock := flock.New(f.current + ".lock")
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return Keys{}, fmt.Errorf("lock the key file: %w", err)
	}
	defer func() { _ = lock.Close() }()

	before, err := f.Load(ctx)
	if err != nil {
		return Keys{}, err
	}
	after := change(before)
	if err := replaceKey(f.current, before.Current, after.Current); err != nil {
		return Keys{}, fmt.Errorf("write the key file: %w", err)
	}
	if err := replaceKey(f.next, before.Next, after.Next); err != nil {
		return Keys{}, fmt.Errorf("write the next key's file: %w", err)
	}
	return after, nil
}

// readKey returns no key and no error if there is no file.
func readKey(path string) (*rsa.PrivateKey, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the key file: %w", err)
	}
	key, err := token.ParsePrivateKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// replaceKey makes the file at path, which holds before, hold after.
func replaceKey(path string, before, after *rsa.PrivateKey) error {
	switch after {
	case before:
		return nil
	case nil:
		return os.Remove(path)
	}
	text, err := token.EncodePrivateKey(after)
	if err != nil {
		return err
	}
	return writeDurably(path, text)
}

// writeDurably replaces a file in one step, which a crash cannot leave half done.
func writeDurably(path string, content []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".key-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	// Windows cannot sync a folder, so a failure here is not the write's.
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = folder.Sync(), folder.Close()
	}
	return nil
}

package tunnel

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/appbahn/tunnel/protocol/token"
)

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

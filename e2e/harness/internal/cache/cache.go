// Package cache keeps downloaded servers between runs.
package cache

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const folder = "appbahn-tunnel"

// UserDir returns the cache below the user's cache folder.
func UserDir() (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find the cache folder: %w", err)
	}
	return filepath.Join(base, folder), nil
}

// ReadableDir returns a cache from which an unprivileged user can run
// programs, which root's home is not.
func ReadableDir() (string, error) {
	if os.Geteuid() == 0 {
		return filepath.Join("/var/cache", folder), nil
	}
	return UserDir()
}

// Fill calls fetch to create dir, unless an earlier call finished doing so.
// A file lock keeps out other processes, and an interrupted download starts again.
func Fill(ctx context.Context, dir, what string, fetch func() error) error {
	marker := filepath.Join(dir, ".complete")
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return fmt.Errorf("wait for another download of %s: %w", what, err)
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Stat(marker); err == nil {
		return nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Fetching %s into %s. This happens once.\n", what, dir)
	if err := fetch(); err != nil {
		return fmt.Errorf("fetch %s: %w", what, err)
	}
	return os.WriteFile(marker, nil, 0o644)
}

// HasMicromamba reports whether [Conda] can work.
func HasMicromamba() bool {
	_, err := exec.LookPath("micromamba")
	return err == nil
}

// Conda installs packages from conda-forge into dir, once, and returns its bin folder.
func Conda(ctx context.Context, dir, what string, packages ...string) (string, error) {
	return filepath.Join(dir, "bin"), Fill(ctx, dir, what+" from conda-forge", func() error {
		args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
		if output, err := exec.CommandContext(ctx, "micromamba", append(args, packages...)...).CombinedOutput(); err != nil {
			return fmt.Errorf("micromamba: %w\n%s", err, output)
		}
		return nil
	})
}

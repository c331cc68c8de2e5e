package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	embedded "github.com/fergusstrange/embedded-postgres"

	"github.com/appbahn/tunnel/e2e/harness/internal/cache"
	"github.com/appbahn/tunnel/e2e/harness/process"
)

const (
	fetchedMajor = "17"
	nobody       = 65534
)

// BinDir returns the folder of PostgreSQL's programs: an installed one, else
// conda-forge's where micromamba is installed, else a download.
func BinDir(ctx context.Context) (string, error) {
	for _, dir := range installedDirs() {
		if works(ctx, dir) {
			return dir, nil
		}
	}
	root, err := cache.ReadableDir()
	if err != nil {
		return "", err
	}
	var condaErr error
	if cache.HasMicromamba() {
		dir, err := cache.Conda(ctx, filepath.Join(root, "postgresql-"+fetchedMajor), "PostgreSQL", "postgresql="+fetchedMajor)
		if err == nil {
			return dir, nil
		}
		condaErr = err
	}
	dir := filepath.Join(root, "embedded-postgres-"+fetchedMajor)
	if err := cache.Fill(ctx, dir, "PostgreSQL", func() error { return download(ctx, dir) }); err != nil {
		return "", fmt.Errorf("no PostgreSQL; install it, or put its programs on the PATH: %w", errors.Join(condaErr, err))
	}
	return filepath.Join(dir, "bin"), nil
}

// installedDirs adds to the PATH the places where package managers keep the
// server off it, newest version first.
func installedDirs() []string {
	var dirs []string
	if path, err := exec.LookPath("initdb"); err == nil {
		if path, err = filepath.EvalSymlinks(path); err == nil {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	for _, pattern := range []string{
		"/usr/lib/postgresql/[1-9][0-9]/bin", "/usr/pgsql-[1-9][0-9]/bin",
		"/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin",
	} {
		matches, _ := filepath.Glob(pattern)
		slices.Reverse(matches)
		dirs = append(dirs, matches...)
	}
	return dirs
}

// works reports whether a folder holds a server that can be run. A client
// package does not, nor does a folder that only root can reach.
func works(ctx context.Context, dir string) bool {
	return command(ctx, dir, "postgres", "--version").Run() == nil
}

// command prepares one of PostgreSQL's programs. They refuse to run as root, so
// under root it runs as nobody.
func command(ctx context.Context, binDir, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(binDir, program), args...)
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// download fetches and unpacks PostgreSQL. The library does that only as part of
// starting a server, which fails under root, so success means that the programs work.
func download(ctx context.Context, dir string) error {
	address, err := process.ReserveAddress()
	if err != nil {
		return err
	}
	scratch := dir + ".scratch"
	defer func() { _ = os.RemoveAll(scratch) }()
	server := embedded.NewDatabase(embedded.DefaultConfig().Version(embedded.V17).Port(uint32(address.Port())).
		BinariesPath(dir).CachePath(filepath.Join(scratch, "archive")).RuntimePath(filepath.Join(scratch, "run")).Logger(io.Discard))
	if err = server.Start(); err == nil {
		return server.Stop()
	}
	if works(ctx, filepath.Join(dir, "bin")) {
		return nil
	}
	return err
}

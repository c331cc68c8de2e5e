// Package harness lets a test drive the built programs against a real API
// server and a real database:
//
//	platform := harness.StartPlatform(t)
//	cluster := harness.SharedKube(t).NewCluster(t, "edge")
//	operator := platform.Connect(cluster)
//	platform.Apply(cluster.Name, harness.ConfigMap(cluster.Namespace, "greeting", "text", "hello"))
//	operator.Stop()
//
// Everything ends with the test that started it, whose failure shows the
// programs' logs. A helper that cannot do its job fails that test, so call
// them from its goroutine. The subpackages do the same work without a test.
package harness

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness/checkout"
	"github.com/appbahn/tunnel/e2e/harness/process"
)

const (
	// Keepalive is the platforms' keepalive interval, unless a test sets PLATFORM_KEEPALIVE_INTERVAL.
	Keepalive = time.Second
	// Timeout bounds every wait. Only a failing test waits that long.
	Timeout = 90 * time.Second
)

// Env holds environment variables. Of several, the later wins, and an empty
// value unsets. The programs inherit nothing from the test but PATH.
type Env map[string]string

func merge(base Env, overrides ...Env) Env {
	merged := maps.Clone(base)
	for _, override := range overrides {
		maps.Copy(merged, override)
	}
	return merged
}

func (e Env) list() []string {
	var list []string
	for name, value := range merge(Env{"PATH": os.Getenv("PATH")}, e) {
		if value != "" {
			list = append(list, name+"="+value)
		}
	}
	return list
}

// Eventually repeats check until its assertions on c hold, and otherwise fails
// the test with those of the last attempt. Both assert and require work on c.
func Eventually(t testing.TB, check func(c *assert.CollectT), msgAndArgs ...any) {
	t.Helper()
	require.EventuallyWithT(t, check, Timeout, 50*time.Millisecond, msgAndArgs...)
}

// Address returns a loopback host:port that nothing else will take.
func Address(t testing.TB) string {
	t.Helper()
	address, err := process.ReserveAddress()
	require.NoError(t, err)
	return address.String()
}

// Path turns a path from the root of the checkout into an absolute one.
func Path(t testing.TB, fromRoot string) string {
	t.Helper()
	root, err := checkout.Root()
	require.NoError(t, err)
	return filepath.Join(root, fromRoot)
}

// WriteFile saves content in a temporary folder and returns the file's path.
func WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

var programs = map[string]func() (string, error){
	checkout.Platform: buildOnce(checkout.Platform),
	checkout.Operator: buildOnce(checkout.Operator),
	checkout.CLI:      buildOnce(checkout.CLI),
}

func buildOnce(name string) func() (string, error) {
	return sync.OnceValues(func() (string, error) { return checkout.Program(context.Background(), name) })
}

// Binary returns the path of appbahn-platform, appbahn-operator or appbahnctl.
func Binary(t testing.TB, name string) string {
	t.Helper()
	require.Contains(t, programs, name)
	path, err := programs[name]()
	require.NoError(t, err)
	return path
}

package report_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/appbahn/tunnel/operator/internal/catalog"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/operator/internal/ownership"
	"github.com/appbahn/tunnel/operator/internal/report"
	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/protocol"
)

var cluster clustertest.Cluster

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// fixture is a mirror of one namespace, and what a platform would hold that
// heard only of its changes.
type fixture struct {
	*report.Mirror
	t           *testing.T
	id          string
	catalog     *catalog.Catalog
	interceptor atomic.Pointer[clustertest.Interceptor]
	recoveries  atomic.Int64
	// kinds is what Kinds returned at the last call of KindsChanged.
	kinds atomic.Pointer[[]protocol.Kind]

	mu    sync.Mutex
	heard map[string]string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, id: "t" + strings.ToLower(rand.Text()[:8]), heard: map[string]string{}}
	f.create(`{apiVersion: v1, kind: Namespace, metadata: {name: $ID}}`)
	f.intercept(func(*http.Request) error { return nil })
	config := cluster.Intercepted(func(request *http.Request) error { return (*f.interceptor.Load())(request) })
	rules, err := scope.New(scope.Settings{
		Kinds: []string{"Namespace", "ConfigMap", "Secret", "Widget." + f.id + ".example"}, AllowedNamespaces: []string{f.id},
	})
	require.NoError(t, err)
	f.catalog = catalog.New(discovery.NewDiscoveryClientForConfigOrDie(config))
	f.Mirror = report.New(report.Config{
		Client: dynamic.NewForConfigOrDie(config), Catalog: f.catalog, Rules: rules,
		Metadata: metadata.NewForConfigOrDie(config), KindsChanged: f.hearKinds, Recovered: func() { f.recoveries.Add(1) },
		Changed: f.hear, Logger: slog.New(slog.DiscardHandler),
	})
	return f
}

func (f *fixture) intercept(interceptor clustertest.Interceptor) { f.interceptor.Store(&interceptor) }

func (f *fixture) start() *fixture {
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(f.t, f.Start(f.t.Context())) })
	f.t.Cleanup(running.Wait)
	return f
}

func nameOf(ref protocol.ObjectRef) string { return ref.Kind + "/" + ref.Name }

func (f *fixture) hear(ref protocol.ObjectRef) {
	object, err := f.Get(context.Background(), ref)
	assert.NoError(f.t, err)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heard[nameOf(ref)] = string(object)
	if object == nil {
		delete(f.heard, nameOf(ref))
	}
}

func (f *fixture) eventually(check func(*assert.CollectT)) {
	f.t.Helper()
	require.EventuallyWithT(f.t, check, clustertest.Timeout, 20*time.Millisecond)
}

// await returns the objects once they are exactly those named.
func (f *fixture) await(names ...string) (heard map[string]string) {
	f.t.Helper()
	f.eventually(func(c *assert.CollectT) {
		heard = f.copyOfHeard()
		assert.ElementsMatch(c, names, slices.Collect(maps.Keys(heard)))
	})
	return heard
}

func (f *fixture) copyOfHeard() map[string]string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.heard)
}

func (f *fixture) list() (names []string) {
	f.t.Helper()
	refs, err := f.List(f.t.Context())
	require.NoError(f.t, err)
	for _, ref := range refs {
		names = append(names, nameOf(ref))
	}
	return names
}

// create reads YAML in which $ID is the namespace and $MANAGED the label.
func (f *fixture) create(format string, args ...any) *unstructured.Unstructured {
	f.t.Helper()
	replacer := strings.NewReplacer("$ID", f.id, "$MANAGED", `labels: {`+ownership.Tunnel.Label+`: "true"}`)
	object := &unstructured.Unstructured{}
	require.NoError(f.t, yaml.Unmarshal([]byte(replacer.Replace(fmt.Sprintf(format, args...))), object))
	require.NoError(f.t, cluster.Create(f.t.Context(), object))
	return object
}

func (f *fixture) configMap(name string) *unstructured.Unstructured {
	return f.create(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: %s, $MANAGED}}`, name)
}

func merge(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }

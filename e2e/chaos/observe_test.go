//go:build chaos

package chaos_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/appbahn/tunnel/e2e/chaos"
	"github.com/appbahn/tunnel/e2e/harness"
	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

const versionAnnotation = "chaos.example/version"

// objectName makes every eighth object an App, whose reconciler writes its
// status while the tunnel writes its spec.
func objectName(index int) string {
	if index%8 == 0 {
		return fmt.Sprintf("app-%d", index)
	}
	return fmt.Sprintf("config-%d", index)
}

func manifest(namespace, name, version string) json.RawMessage {
	const metadata = "\nmetadata: {namespace: %q, name: %q, annotations: {" + versionAnnotation + ": %[3]q}}\n"
	if strings.HasPrefix(name, "app-") {
		return harness.Manifest("apiVersion: tunnel.appbahn.eu/v1\nkind: App"+metadata+"spec: {image: 'web:%[3]s'}", namespace, name, version)
	}
	return harness.Manifest("apiVersion: v1\nkind: ConfigMap"+metadata+"data: {version: %[3]q}", namespace, name, version)
}

func stateOf(object metav1.Object) chaos.Object {
	return chaos.Object{Version: object.GetAnnotations()[versionAnnotation], ResourceVersion: object.GetResourceVersion()}
}

// observer watches one cluster's objects straight on the API server.
type observer struct {
	resources []dynamic.ResourceInterface

	mu      sync.Mutex
	changes []chaos.Change
}

func startObserver(t *testing.T, cluster *harness.Cluster) *observer {
	client, err := dynamic.NewForConfig(cluster.Kube.Config)
	require.NoError(t, err)
	o := &observer{}
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	for _, kind := range []schema.GroupVersionResource{{Version: "v1", Resource: "configmaps"}, appv1.GroupVersion.WithResource("apps")} {
		resource := client.Resource(kind).Namespace(cluster.Namespace)
		o.resources = append(o.resources, resource)
		empty, err := resource.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		// Unlike an informer it never lists again, so it cannot skip a change.
		watcher, err := watchtools.NewRetryWatcherWithContext(t.Context(), empty.GetResourceVersion(), &cache.ListWatch{WatchFuncWithContext: resource.Watch})
		require.NoError(t, err)
		watching.Go(func() { o.record(t, watcher) })
	}
	return o
}

func (o *observer) record(t *testing.T, watcher watch.Interface) {
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(*unstructured.Unstructured)
		if !assert.True(t, ok && event.Type != watch.Error, "the checker's watch broke: %v", event.Object) {
			return
		}
		o.mu.Lock()
		o.changes = append(o.changes, chaos.Change{
			Object: object.GetName(), Version: stateOf(object).Version, Deleted: event.Type == watch.Deleted, SeenAt: time.Now(),
		})
		o.mu.Unlock()
	}
}

func (o *observer) seen() []chaos.Change {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.changes)
}

func (o *observer) live(ctx context.Context) (map[string]chaos.Object, error) {
	live := map[string]chaos.Object{}
	for _, resource := range o.resources {
		list, err := resource.List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, object := range list.Items {
			live[object.GetName()] = stateOf(&object)
		}
	}
	return live, nil
}

func readMirror(ctx context.Context, platform *admin.Client, cluster string) (map[string]chaos.Object, error) {
	resources, err := admin.All(func(page admin.Page) (*admin.List[admin.Resource], error) {
		return platform.ListResources(ctx, cluster, admin.ObjectFilter{}, page)
	})
	mirror := map[string]chaos.Object{}
	for _, resource := range resources {
		var object metav1.PartialObjectMetadata
		if err := json.Unmarshal(resource.Resource, &object); err != nil {
			return nil, err
		}
		mirror[resource.Name] = stateOf(&object)
	}
	return mirror, err
}

func readQueue(ctx context.Context, platform *admin.Client, cluster string) (map[string]chaos.Stored, error) {
	commands, err := admin.All(func(page admin.Page) (*admin.List[admin.Command], error) {
		return platform.ListCommands(ctx, cluster, admin.CommandFilter{}, page)
	})
	queue := map[string]chaos.Stored{}
	for _, command := range commands {
		if command.Type != protocol.CommandApply && command.Type != protocol.CommandDelete {
			continue
		}
		stored := chaos.Stored{Sequence: command.Sequence, State: command.State, FinishedAt: command.FinishedAt}
		if command.Response != nil {
			stored.Message = command.Response.Message
		}
		queue[command.CorrelationID] = stored
	}
	return queue, err
}

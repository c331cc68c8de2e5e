package commands

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/appbahn/tunnel/operator/internal/apply"
	"github.com/appbahn/tunnel/operator/internal/catalog"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/operator/internal/ownership"
	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/operator/internal/setting"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

var cluster clustertest.Cluster

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// variables are the operator program's names for the settings.
var variables = setting.Names{
	"Options.AllowedKinds": "OPERATOR_ALLOWED_KINDS", "Options.AllowedNamespaces": "OPERATOR_ALLOWED_NAMESPACES",
	"Options.DeniedNamespaces": "OPERATOR_DENIED_NAMESPACES", "Options.Namespace": "OPERATOR_NAMESPACE",
	"Options.Adopt": "OPERATOR_ADOPT", "Options.CommandTimeout": "OPERATOR_COMMAND_TIMEOUT",
}

// fixture is the handlers on a real engine, with a namespace of their own.
type fixture struct {
	*Handlers
	t *testing.T
	// id is the namespace's name.
	id          string
	config      apply.Config
	interceptor atomic.Pointer[clustertest.Interceptor]
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, id: "t" + strings.ToLower(rand.Text()[:8])}
	require.NoError(t, cluster.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.id}}))
	f.intercept(func(*http.Request) error { return nil })
	config := cluster.Intercepted(func(request *http.Request) error { return (*f.interceptor.Load())(request) })
	f.config = apply.Config{
		Objects: dynamic.NewForConfigOrDie(config), Metadata: metadata.NewForConfigOrDie(config),
		Catalog:  catalog.New(discovery.NewDiscoveryClientForConfigOrDie(config)),
		Fence:    func(context.Context) error { return nil },
		LastSeen: func(protocol.ObjectRef) metav1.ObjectMeta { return metav1.ObjectMeta{} },
	}
	f.allow(scope.Settings{Kinds: []string{"*"}})
	_, err := f.config.Catalog.Refresh(t.Context())
	require.NoError(t, err)
	return f
}

func handlersOn(config apply.Config) *Handlers {
	return New(apply.New(ownership.Tunnel, config), config.Catalog.Current, clustertest.Timeout, variables)
}

func (f *fixture) intercept(interceptor clustertest.Interceptor) { f.interceptor.Store(&interceptor) }

func (f *fixture) allow(settings scope.Settings) {
	var err error
	f.config.Rules, err = scope.New(settings)
	require.NoError(f.t, err)
	f.Handlers = handlersOn(f.config)
}

// manifest reads YAML in which $ID stands for the fixture's id.
func (f *fixture) manifest(format string, args ...any) json.RawMessage {
	encoded, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(fmt.Sprintf(format, args...), "$ID", f.id)))
	require.NoError(f.t, err)
	return encoded
}

func (f *fixture) configMap(name, value string) json.RawMessage {
	return f.manifest(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: %q}, data: {value: %q}}`, name, value)
}

func (f *fixture) ref(manifest json.RawMessage) protocol.ObjectRef {
	ref, err := protocol.RefOf(manifest)
	require.NoError(f.t, err)
	return ref
}

func (f *fixture) object(configMap json.RawMessage) *corev1.ConfigMap {
	object := &corev1.ConfigMap{}
	require.NoError(f.t, json.Unmarshal(configMap, object))
	return object
}

// live returns nil if the ConfigMap does not exist.
func (f *fixture) live(configMap json.RawMessage) *corev1.ConfigMap {
	object := f.object(configMap)
	if err := cluster.Get(f.t.Context(), client.ObjectKeyFromObject(object), object); err != nil {
		require.NoError(f.t, client.IgnoreNotFound(err))
		return nil
	}
	return object
}

func (f *fixture) value(configMap json.RawMessage) string {
	live := f.live(configMap)
	require.NotNil(f.t, live)
	return live.Data["value"]
}

// ack is what a handler returned.
type ack struct {
	t       *testing.T
	objects []protocol.ObjectResult
	err     error
}

func (f *fixture) acked(results protocol.ObjectResults, err error) ack {
	return ack{t: f.t, objects: results.Objects, err: err}
}

func (f *fixture) applied(manifests ...json.RawMessage) ack {
	return f.acked(f.apply(f.t.Context(), payloadOf(manifests...)))
}

func (f *fixture) diffed(manifests ...json.RawMessage) ack {
	return f.acked(f.diff(f.t.Context(), payloadOf(manifests...)))
}

func (f *fixture) deleted(refs ...protocol.ObjectRef) ack {
	return f.acked(f.delete(f.t.Context(), protocol.DeletePayload{Objects: refs}))
}

// is requires the outcomes, given as in "created failed".
func (a ack) is(outcomes string) ack {
	a.t.Helper()
	var got []string
	for _, object := range a.objects {
		got = append(got, string(object.Outcome))
	}
	require.Equal(a.t, outcomes, strings.Join(got, " "), "%v", a.err)
	require.Equal(a.t, strings.Contains(outcomes, "failed"), a.err != nil, "%v", a.err)
	return a
}

// fails requires a final error whose message holds every part.
func (a ack) fails(status protocol.AckStatus, parts ...string) ack {
	a.t.Helper()
	var failure *tunnel.Error
	require.ErrorAs(a.t, a.err, &failure)
	require.Equal(a.t, status, failure.Status, "%v", a.err)
	require.False(a.t, failure.Retry)
	for _, part := range parts {
		require.ErrorContains(a.t, a.err, part)
	}
	return a
}

func payloadOf(manifests ...json.RawMessage) protocol.ApplyPayload {
	return protocol.ApplyPayload{Objects: manifests}
}

package statusevent

import (
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/protocol"
)

var cluster clustertest.Cluster

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// fixture is an App named web in a namespace of its own. Reports come in
// order, so expecting the next one also shows that nothing came before it.
type fixture struct {
	t       *testing.T
	app     *appv1.App
	reports chan protocol.StatusEvent
	mirror  fakeMirror
	// reads counts the requests for one pod, ReplicaSet or Job.
	reads atomic.Int32
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, app: clustertest.App(cluster.CreateNamespace(t), "web"), reports: make(chan protocol.StatusEvent, 100)}
	require.NoError(t, cluster.Create(t.Context(), f.app))
	return f
}

func (f *fixture) start() {
	report := func(event protocol.StatusEvent) { f.reports <- event }
	jobs := NewJobReporter(&f.mirror, report)
	_, err := jobs.List(f.t.Context())
	require.NoError(f.t, err)
	config := cluster.Intercepted(func(r *http.Request) error {
		if strings.Contains(r.URL.Path, "/namespaces/") {
			f.reads.Add(1)
		}
		return nil
	})
	cluster.StartManager(f.t, config, func(mgr manager.Manager) error {
		return Add(mgr, Config{
			Allowed: clustertest.Only(f.app.Namespace), AllowsKind: func(schema.GroupKind) bool { return true },
			LastSeen: f.mirror.LastSeen, Listed: jobs.Listed(), Report: report, Logger: slog.New(slog.DiscardHandler),
		})
	})
}

// expect is for a warning, which keeps the time that Kubernetes gave it.
func (f *fixture) expect(severity protocol.Severity, reason, message string) {
	f.t.Helper()
	require.False(f.t, f.receive(severity, reason, message).Time.IsZero())
}

// expectUndated is for a condition, which the client dates by the platform's clock.
func (f *fixture) expectUndated(severity protocol.Severity, reason, message string) {
	f.t.Helper()
	require.Zero(f.t, f.receive(severity, reason, message).Time)
}

func (f *fixture) receive(severity protocol.Severity, reason, message string) (got protocol.StatusEvent) {
	f.t.Helper()
	select {
	case got = <-f.reports:
		ref := protocol.ObjectRef{APIVersion: "tunnel.appbahn.eu/v1", Kind: "App", Namespace: f.app.Namespace, Name: "web", UID: string(f.app.UID)}
		require.Equal(f.t, protocol.StatusEvent{Object: ref, Severity: severity, Reason: reason, Message: message, Time: got.Time}, got)
	case <-time.After(clustertest.Timeout):
		require.FailNow(f.t, "no report", "want %s: %s", reason, message)
	}
	return got
}

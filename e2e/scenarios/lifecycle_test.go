package scenarios

import (
	"encoding/json"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/harness"
	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol/admin"
)

// lifecycle is one platform and one cluster, taken through a tunnel's whole life.
type lifecycle struct {
	t        *testing.T
	platform *harness.Platform
	cluster  *harness.Cluster
	operator *harness.Program
}

func TestLifecycle(t *testing.T) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) { runLifecycle(t, nil) })
	t.Run("PostgreSQL", func(t *testing.T) { runLifecycle(t, harness.OnPostgres(t)) })
}

func runLifecycle(t *testing.T, database harness.Env) {
	t.Parallel()
	l := lifecycle{t: t, cluster: harness.SharedKube(t).NewCluster(t, "local")}
	// With a keepalive interval this long, only a goodbye can take the cluster offline in time.
	l.platform = harness.StartPlatform(t, database, l.cluster.AutoApproval(), harness.Env{"PLATFORM_KEEPALIVE_INTERVAL": "1m"})
	l.operator = l.cluster.StartOperator(l.platform.URL)
	first := l.platform.WaitOnline(l.cluster.Name)

	l.applyMirrorAndDelete()
	l.sayGoodbye()
	queued := l.queueVersions(1, 20)
	l.platform.Kill()
	l.platform.Start()
	l.operator.Start()
	l.requireRunInOrder(queued, 20)

	second := l.platform.WaitOnline(l.cluster.Name)
	require.Equal(t, first.PublicKeyFingerprint, second.PublicKeyFingerprint, "a restart keeps the key")
	require.NotEqual(t, first.OperatorInstanceID, second.OperatorInstanceID)

	// This time the kill comes with commands in flight, under a running operator.
	inFlight := l.queueVersions(21, 40)
	l.platform.Kill()
	l.platform.Start()
	l.requireRunInOrder(inFlight, 40)
	require.Equal(t, second.OperatorInstanceID, l.platform.WaitOnline(l.cluster.Name).OperatorInstanceID)
}

func (l lifecycle) applyMirrorAndDelete() {
	t, kube := l.t, l.cluster.Kube.Client
	file := harness.WriteFile(t, "app.json", string(harness.App(l.cluster.Namespace, "web", 3)))
	key := client.ObjectKey{Namespace: l.cluster.Namespace, Name: "web"}

	require.Contains(t, l.platform.Ctl("apply", "--cluster", l.cluster.Name, "-f", file).OK(), "created")
	require.NoError(t, kube.Get(t.Context(), key, &appv1.App{}), "the ack follows the write")

	l.platform.WaitMirror(l.cluster.Name, admin.ObjectFilter{Kind: appv1.Kind}, func(c *assert.CollectT, mirror []admin.Resource) {
		require.Len(c, mirror, 1)
		var app appv1.App
		require.NoError(c, json.Unmarshal(mirror[0].Resource, &app))
		assert.Equal(c, int64(1), app.Status.ObservedGeneration)
		assert.Equal(c, admin.ReadinessInProgress, mirror[0].Readiness)
		assert.False(c, mirror[0].Stale)
	})
	var deployment appsv1.Deployment
	require.NoError(t, kube.Get(t.Context(), key, &deployment))
	require.Equal(t, int32(3), *deployment.Spec.Replicas)

	require.Contains(t, l.platform.Ctl("apply", "--cluster", l.cluster.Name, "-f", file).OK(), "unchanged")
	require.Contains(t, l.platform.Ctl("delete", "--cluster", l.cluster.Name, "-f", file).OK(), "deleted")
	require.True(t, apierrors.IsNotFound(kube.Get(t.Context(), key, &appv1.App{})))
	l.platform.WaitMirrored(l.cluster.Name, appv1.Kind)
}

func (l lifecycle) sayGoodbye() {
	l.operator.Stop()
	cluster, err := l.platform.Admin.GetCluster(l.t.Context(), l.cluster.Name)
	require.NoError(l.t, err)
	require.False(l.t, cluster.Online, "the goodbye is stored before the operator exits")
}

func (l lifecycle) queueVersions(first, last int) (commands []*admin.Command) {
	for version := first; version <= last; version++ {
		manifest := harness.ConfigMap(l.cluster.Namespace, "settings", "version", strconv.Itoa(version))
		commands = append(commands, l.platform.Enqueue(l.cluster.Name, harness.ApplyCommand(manifest)))
	}
	return commands
}

func (l lifecycle) requireRunInOrder(commands []*admin.Command, lastVersion int) {
	for _, command := range commands {
		l.platform.WaitSucceeded(command)
	}
	var live corev1.ConfigMap
	require.NoError(l.t, l.cluster.Kube.Client.Get(l.t.Context(), client.ObjectKey{Namespace: l.cluster.Namespace, Name: "settings"}, &live))
	require.Equal(l.t, strconv.Itoa(lastVersion), live.Data["version"])
	l.platform.WaitMirror(l.cluster.Name, admin.ObjectFilter{Name: "settings"}, func(c *assert.CollectT, mirror []admin.Resource) {
		require.Len(c, mirror, 1)
		var mirrored corev1.ConfigMap
		require.NoError(c, json.Unmarshal(mirror[0].Resource, &mirrored))
		assert.Equal(c, live.Data, mirrored.Data)
	})
}

package report_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/appbahn/tunnel/operator/internal/ownership"
	"github.com/appbahn/tunnel/protocol"
)

func TestChangesStatusAndDeletionsAreReported(t *testing.T) {
	f := newFixture(t).start()
	require.Empty(t, f.list())
	app := f.create(`{apiVersion: tunnel.appbahn.eu/v1, kind: App, metadata: {namespace: $ID, name: web}, spec: {image: web}}`)
	deleted, released := f.configMap("deleted"), f.configMap("released")
	require.NotContains(t, f.await("App/web", "ConfigMap/deleted", "ConfigMap/released")["App/web"], "managedFields")

	require.NoError(t, cluster.Status().Patch(t.Context(), app, merge(`{"status": {"observedGeneration": 41}}`)))
	require.NoError(t, cluster.Delete(t.Context(), deleted))
	require.NoError(t, cluster.Patch(t.Context(), released, merge(`{"metadata": {"labels": null}}`)))
	f.await("App/web")
	f.eventually(func(c *assert.CollectT) { assert.Contains(c, f.copyOfHeard()["App/web"], `"observedGeneration":41`) })
}

func TestLastSeenKnowsAnObjectUntilItsDeletionBegins(t *testing.T) {
	f := newFixture(t)
	held := f.create(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: a, finalizers: [example.com/hold], $MANAGED}}`)
	refs, err := f.start().List(t.Context())
	require.NoError(t, err)
	require.Equal(t, held.GetUID(), f.LastSeen(refs[0]).UID)
	require.Equal(t, held.GetResourceVersion(), f.LastSeen(refs[0]).ResourceVersion)

	require.NoError(t, cluster.Delete(t.Context(), held))
	require.Contains(t, f.await("ConfigMap/a")["ConfigMap/a"], "deletionTimestamp")
	require.Zero(t, f.LastSeen(refs[0]))
}

func TestOnlyManagedObjectsInScopeAreAskedForAndKept(t *testing.T) {
	f := newFixture(t)
	f.intercept(func(request *http.Request) error {
		if strings.HasPrefix(request.URL.Path, "/api/v1/") {
			assert.Equal(t, ownership.Tunnel.Label+"=true", request.URL.Query().Get("labelSelector"), request.URL)
		}
		return nil
	})
	f.create(`{apiVersion: v1, kind: Namespace, metadata: {name: $ID-other, $MANAGED}}`)
	others := func(name string) {
		f.create(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: %s}}`, name)
		f.create(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID-other, name: %s, $MANAGED}}`, name)
		f.create(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: $ID, name: %s, $MANAGED}}`, name)
		f.create(`{apiVersion: tunnel.appbahn.eu/v1, kind: App, metadata: {namespace: $ID-other, name: %s}, spec: {image: web}}`, name)
	}
	inherited := func(name string) {
		f.create(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $ID, name: inherited-%s, $MANAGED,
			ownerReferences: [{apiVersion: v1, kind: Service, name: web, uid: 0-1, controller: true}]}}`, name)
	}
	others("before")
	inherited("before")
	require.Empty(t, f.start().list())
	others("after")
	inherited("after")
	f.configMap("ours")
	f.await("ConfigMap/ours")
	require.Equal(t, []string{"ConfigMap/ours"}, f.list())
}

func TestASecretsDataIsNeitherKeptNorReported(t *testing.T) {
	f := newFixture(t)
	const secret = `{apiVersion: v1, kind: Secret, type: example.com/kept, stringData: {password: hunter2}, metadata: {namespace: $ID, name: %s, $MANAGED,
		annotations: {owner: shop, kubectl.kubernetes.io/last-applied-configuration: '{"stringData": {"password": "hunter2"}}'}}}`
	f.create(secret, "listed")
	refs, err := f.start().List(t.Context())
	require.NoError(t, err)
	f.hear(refs[0])
	f.create(secret, "watched")

	for _, object := range f.await("Secret/listed", "Secret/watched") {
		require.NotContains(t, object, "password")
		require.NotContains(t, object, "owner")
		require.Contains(t, object, protocol.IncompleteAnnotation)
		require.Contains(t, object, "example.com/kept")
	}
}

func TestWhatAnExpiredWatchMissedIsFoundByAList(t *testing.T) {
	f := newFixture(t).start()
	f.list()
	gone := f.configMap("gone")
	f.await("ConfigMap/gone")

	var missed atomic.Bool
	f.intercept(func(request *http.Request) error {
		if strings.HasSuffix(request.URL.Path, "/configmaps") && request.URL.Query().Has("watch") {
			if !missed.Swap(true) {
				assert.NoError(t, cluster.Delete(t.Context(), gone))
				f.configMap("new")
			}
			return apierrors.NewResourceExpired("too old")
		}
		return nil
	})
	f.list() // Ends the watch that is open.
	f.await("ConfigMap/new")
}

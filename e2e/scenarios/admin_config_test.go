package scenarios

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestAdminConfigFromAnyReplicaMovesEveryApp(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t, harness.OnPostgres(t))
	replica := platform.StartReplica()
	cluster := harness.SharedKube(t).NewCluster(t, "edge")
	operator := platform.Connect(cluster)
	exposedApp := func(name string) json.RawMessage {
		return harness.Manifest(`{apiVersion: tunnel.appbahn.eu/v1, kind: App, metadata: {namespace: %q, name: %q}, spec: {image: web, expose: true}}`,
			cluster.Namespace, name)
	}
	set := func(domain, class string) {
		replica.CtlWithInput(fmt.Sprintf("baseDomain: %s\ningressClassName: %s\n", domain, class), "config", "set", "-f", "-").OK()
	}
	awaitMoved := func(domain, class string) {
		platform.WaitMirror(cluster.Name, admin.ObjectFilter{}, func(c *assert.CollectT, mirror []admin.Resource) {
			require.Len(c, mirror, 2, "the Apps are mirrored, and their children are not")
			for _, app := range mirror {
				host := app.Name + "." + app.Namespace + "." + domain
				assert.Contains(c, string(app.Resource), `"url":"http://`+host+`"`)
				var ingress networkingv1.Ingress
				require.NoError(c, cluster.Kube.Client.Get(t.Context(), client.ObjectKey{Namespace: app.Namespace, Name: app.Name}, &ingress))
				assert.Equal(c, host, ingress.Spec.Rules[0].Host)
				assert.Equal(c, &class, ingress.Spec.IngressClassName)
			}
		})
		replica.WaitCluster(cluster.Name, func(c *assert.CollectT, cluster *admin.Cluster) {
			assert.NotZero(c, cluster.AdminConfig.InForce)
			assert.Equal(c, cluster.AdminConfig.Stored, cluster.AdminConfig.InForce)
		})
	}

	platform.Apply(cluster.Name, exposedApp("web"), exposedApp("api"))
	set("old.example", "nginx")
	awaitMoved("old.example", "nginx")

	// A change waits for an operator that is away, and shows as not yet in force.
	operator.Stop()
	set("new.example", "traefik")
	revisions := replica.WaitOffline(cluster.Name).AdminConfig
	require.NotEqual(t, revisions.Stored, revisions.InForce)
	operator.Start()
	awaitMoved("new.example", "traefik")

	misspelt := replica.CtlWithInput("baseDomian: typo.example\n", "config", "set", "-f", "-")
	require.NotZero(t, misspelt.ExitCode)
	require.Contains(t, misspelt.Stderr, "baseDomian")
	require.Contains(t, platform.Ctl("config", "get").OK(), "baseDomain: new.example")
}

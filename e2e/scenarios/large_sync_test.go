package scenarios

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/faultproxy"
)

func TestTwentyMegabytesSyncThroughAOneMebibyteLimit(t *testing.T) {
	e := newProxiedEdge(t).connectWithWidgets(nil)
	e.operator.Stop()
	e.proxy.Set(faultproxy.Faults{BodyLimit: 1 << 20})

	// Random text, or compression would hide its size from the proxy.
	create := func(name string, size int) {
		random := make([]byte, size*3/4)
		_, _ = rand.Read(random)
		widget := e.object(e.widget(name, ""))
		widget.Object["spec"] = map[string]any{"text": base64.StdEncoding.EncodeToString(random)}
		require.NoError(t, e.Kube.Client.Create(t.Context(), widget))
	}
	names := []string{"huge"}
	create("huge", 14<<20/10)
	status := client.RawPatch(types.MergePatchType, []byte(`{"status": {"phase": "Heavy"}}`))
	require.NoError(t, e.Kube.Client.Status().Patch(t.Context(), e.object(e.widget("huge", "")), status))
	for i := range 93 {
		names = append(names, fmt.Sprint("large-", i))
		create(names[i+1], 200_000)
	}
	e.operator.Start()
	e.operator.WaitLog(fullSyncFinished)

	for _, resource := range e.platform.WaitMirrored(e.Name, "Widget", names...) {
		require.Equal(t, resource.Name == "huge", resource.Truncated, resource.Name)
		if resource.Truncated {
			require.Contains(t, string(resource.Resource), "Heavy")
		} else {
			require.Greater(t, len(resource.Resource), 200_000)
		}
	}
	for _, request := range e.proxy.Requests() {
		require.NotEqual(t, http.StatusRequestEntityTooLarge, request.Status)
	}
	e.platform.Apply(e.Name, e.configMap("later", "1"))
	e.platform.WaitMirrored(e.Name, "ConfigMap", "later")
}

package scenarios

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func readOperatorGauge(t *testing.T, address, name string) float64 {
	response, err := http.Get("http://" + address + "/metrics")
	require.NoError(t, err)
	defer func() { assert.NoError(t, response.Body.Close()) }()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	match := regexp.MustCompile(`(?m)^` + name + ` (.*)$`).FindSubmatch(text)
	require.NotNil(t, match, "there is no metric %s", name)
	value, err := strconv.ParseFloat(string(match[1]), 64)
	require.NoError(t, err)
	return value
}

// The changes come as fast as the API server takes them. Uploads are slow, so
// the operator falls behind on a machine of any speed.
func TestAStormOfStatusChangesDelaysNoCommandAndEndsTrue(t *testing.T) {
	const widgets, changesEach = 10, 100
	metrics := harness.Address(t)
	e := newProxiedEdge(t).connectWithWidgets(harness.Env{"OPERATOR_METRICS_LISTEN": metrics})
	var manifests []json.RawMessage
	for i := range widgets {
		manifests = append(manifests, e.widget(fmt.Sprint("w", i), "first"))
	}
	e.platform.Apply(e.Name, manifests...)
	e.proxy.Set(faultproxy.Faults{Decide: func(request *http.Request) faultproxy.Action {
		if strings.HasSuffix(request.URL.Path, protocol.PathEvents) {
			return faultproxy.Action{Delay: harness.Keepalive}
		}
		return faultproxy.Action{}
	}})

	var storm sync.WaitGroup
	t.Cleanup(storm.Wait)
	for _, manifest := range manifests {
		widget := e.object(manifest)
		storm.Go(func() {
			for count := 1; count <= changesEach && t.Context().Err() == nil; count++ {
				patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status": {"count": %d}}`, count))
				assert.NoError(t, e.Kube.Client.Status().Patch(t.Context(), widget, patch))
			}
		})
	}
	contested := e.platform.Enqueue(e.Name, harness.ApplyCommand(e.widget("w0", "second")))
	for i := range 20 {
		e.platform.Apply(e.Name, e.configMap("beside", fmt.Sprint(i)))
		require.LessOrEqual(t, readOperatorGauge(t, metrics, "appbahn_operator_events_pending"), 2.0*widgets)
	}
	storm.Wait()
	e.platform.WaitSucceeded(contested)

	e.platform.WaitMirror(e.Name, admin.ObjectFilter{Kind: "Widget"}, func(c *assert.CollectT, mirror []admin.Resource) {
		require.Len(c, mirror, widgets)
		for _, resource := range mirror {
			assert.Contains(c, string(resource.Resource), fmt.Sprintf(`"count":%d`, changesEach))
		}
		assert.Contains(c, string(mirror[0].Resource), "second")
	})
}

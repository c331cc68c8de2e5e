package series_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/platform/internal/cli/series"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// object is padded with a character that JSON encoders like to escape.
func object(kind, name string, padding int) manifest.Object {
	return manifest.Object{
		Ref:      protocol.ObjectRef{APIVersion: "v1", Kind: kind, Name: name},
		Position: manifest.Position{File: "a.yaml"},
		JSON:     fmt.Appendf(nil, `{"name":%q,"padding":%q}`, name, strings.Repeat("<", padding)),
	}
}

// names gives batches as in "a b | c".
func names(batches []series.Batch) string {
	var words []string
	for _, batch := range batches {
		for _, object := range batch {
			words = append(words, object.Ref.Name)
		}
		words = append(words, "|")
	}
	return strings.TrimSuffix(strings.Join(words, " "), " |")
}

// proxy stores the requests whose payload is within its limit.
type proxy struct {
	limit  int
	series []string
}

func (p *proxy) Enqueue(_ context.Context, _ string, request admin.CommandRequest, _ admin.EnqueueOptions) (*admin.Command, error) {
	if len(request.Payload) > p.limit {
		return nil, &protocol.Problem{Status: http.StatusRequestEntityTooLarge}
	}
	var payload protocol.ApplyPayload
	err := json.Unmarshal(request.Payload, &payload)
	p.series = append(p.series, payload.Series)
	return &admin.Command{}, err
}

func TestOnlyAChangeThatIsSplitIsReordered(t *testing.T) {
	t.Parallel()
	objects := []manifest.Object{object("ConfigMap", "a", 0), object("Namespace", "shop", 0), object("ConfigMap", "b", 0)}
	for _, c := range []struct {
		commandType protocol.CommandType
		most        int
		want        string
	}{
		{protocol.CommandApply, 3, "a shop b"},
		{protocol.CommandApply, 2, "shop a | b"},
		{protocol.CommandDelete, 2, "a b | shop"},
	} {
		batches, err := series.Split(objects, c.commandType, &admin.Info{MaxBodyBytes: 1000, MaxCommandObjects: c.most})
		require.NoError(t, err)
		require.Equal(t, c.want, names(batches))
	}
}

func TestEveryPayloadFitsTheLimitOrItsObjectIsNamed(t *testing.T) {
	t.Parallel()
	limits := &admin.Info{MaxBodyBytes: 1000, MaxCommandObjects: 10}
	batches, err := series.Split([]manifest.Object{object("Secret", "a", 350), object("Secret", "b", 350), object("Secret", "c", 350)}, protocol.CommandApply, limits)
	require.NoError(t, err)
	require.Equal(t, "a b | c", names(batches))
	payload, err := batches[0].Payload("a-series")
	require.NoError(t, err)
	require.Less(t, len(payload), 1000)

	_, err = series.Split([]manifest.Object{object("Secret", "big", 900)}, protocol.CommandApply, limits)
	require.ErrorContains(t, err, "a.yaml: Secret big takes")
}

func TestABatchThatAProxyRefusesIsHalvedIntoOneSeries(t *testing.T) {
	t.Parallel()
	batch := series.Batch{object("Secret", "a", 100), object("Secret", "b", 100), object("Namespace", "shop", 100)}
	roomy := &proxy{limit: 1000}
	require.NoError(t, (&series.Change{Type: protocol.CommandApply}).Enqueue(t.Context(), roomy, []series.Batch{batch}))
	require.Equal(t, []string{""}, roomy.series)

	narrow, change := &proxy{limit: 200}, series.Change{Type: protocol.CommandApply}
	err := change.Enqueue(t.Context(), narrow, []series.Batch{append(batch, object("Secret", "big", 300))})
	require.ErrorContains(t, err, "a.yaml: Secret big: HTTP 413")
	require.Equal(t, "shop | a | b", names(change.Batches))
	require.Len(t, change.Commands, 3)
	require.NotEmpty(t, change.Series)
	require.Equal(t, []string{change.Series, change.Series, change.Series}, narrow.series)
}

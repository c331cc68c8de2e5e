package commands

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/internal/catalog"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

func conflict(a, b tunnel.OrderKeys) bool {
	excludes := func(x, y tunnel.OrderKeys) bool {
		return slices.ContainsFunc(x.Exclusive, func(key string) bool {
			return slices.Contains(y.Exclusive, key) || slices.Contains(y.Shared, key)
		})
	}
	return excludes(a, b) || excludes(b, a)
}

// keysOf reads "apiVersion kind [namespace/]name".
func keysOf(h *Handlers, text string) tunnel.OrderKeys {
	fields := strings.Fields(text)
	ref := protocol.ObjectRef{APIVersion: fields[0], Kind: fields[1], Name: fields[2]}
	if namespace, name, found := strings.Cut(ref.Name, "/"); found {
		ref.Namespace, ref.Name = namespace, name
	}
	return h.order([]protocol.ObjectRef{ref})
}

func TestRelatedCommandsAreOrderedWhetherOrNotTheirKindsAreKnown(t *testing.T) {
	f := newFixture(t)
	justStarted := New(nil, func() *catalog.Kinds { return &catalog.Kinds{} }, 0, nil)
	for _, pair := range [][2]string{
		{"v1 ConfigMap shop/a", "v1 ConfigMap shop/a"},
		{"v1 ConfigMap a", "v1 ConfigMap default/a"},
		{"autoscaling/v1 HorizontalPodAutoscaler shop/a", "autoscaling/v2 HorizontalPodAutoscaler shop/a"},
		{"rbac.authorization.k8s.io/v1 ClusterRole a", "rbac.authorization.k8s.io/v1 ClusterRole shop/a"},
		{"v1 Namespace shop", "v1 Secret shop/a"},
		{"v1 Namespace stray/default", "v1 Secret a"},
		{"v1 Namespace shop", "new.example/v1 Widget shop/a"},
		{"apiextensions.k8s.io/v1 CustomResourceDefinition widgets.new.example", "new.example/v1 Widget shop/a"},
	} {
		for _, first := range []*Handlers{f.Handlers, justStarted} {
			for _, second := range []*Handlers{f.Handlers, justStarted} {
				require.True(t, conflict(keysOf(first, pair[0]), keysOf(second, pair[1])), pair)
			}
		}
	}
}

func TestUnrelatedCommandsAreNot(t *testing.T) {
	f := newFixture(t)
	for _, pair := range [][2]string{
		{"v1 ConfigMap shop/a", "v1 ConfigMap shop/b"},
		{"v1 ConfigMap shop/a", "v1 ConfigMap blog/a"},
		{"v1 ConfigMap shop/a", "v1 Secret shop/a"},
		{"v1 Namespace shop", "v1 Secret blog/a"},
		{"apiextensions.k8s.io/v1 CustomResourceDefinition widgets.new.example", "v1 Secret shop/a"},
	} {
		require.False(t, conflict(keysOf(f.Handlers, pair[0]), keysOf(f.Handlers, pair[1])), pair)
	}
}

func TestADiffWaitsForChangesButNotForDiffs(t *testing.T) {
	f := newFixture(t)
	payload := payloadOf(f.configMap("a", "1"))
	require.True(t, conflict(f.diffOrder(payload), f.applyOrder(payload)))
	require.False(t, conflict(f.diffOrder(payload), f.diffOrder(payload)))
}

func TestThePartsOfASeriesRunInTurn(t *testing.T) {
	f := newFixture(t)
	a, b := payloadOf(f.configMap("a", "1")), payloadOf(f.configMap("b", "1"))
	require.False(t, conflict(f.applyOrder(a), f.applyOrder(b)))
	a.Series, b.Series = "s", "s"
	require.True(t, conflict(f.applyOrder(a), f.applyOrder(b)))
	require.True(t, conflict(f.diffOrder(a), f.diffOrder(b)))
	require.True(t, conflict(f.deleteOrder(protocol.DeletePayload{Series: "s"}), f.deleteOrder(protocol.DeletePayload{Series: "s"})))
}

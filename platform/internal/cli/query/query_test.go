package query_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/cli/exit"
	"github.com/appbahn/tunnel/platform/internal/cli/query"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// mirror has two kinds named Service, and one that cannot be read.
type mirror struct{}

func (mirror) ListKinds(context.Context, string) (*admin.KindList, error) {
	return &admin.KindList{Items: []protocol.Kind{
		{Version: "v1", Kind: "Service", Plural: "services", Namespaced: true, Mirrored: true},
		{Version: "v1", Kind: "Secret", Plural: "secrets", Namespaced: true, Mirrored: true, Error: "no RBAC"},
		{Version: "v1", Kind: "Pod", Plural: "pods", Namespaced: true},
		{Version: "v1", Kind: "Namespace", Plural: "namespaces", Mirrored: true},
		{Group: "serving.example", Version: "v1", Kind: "Service", Plural: "services", Namespaced: true, Mirrored: true},
	}}, nil
}

func (mirror) ListResources(_ context.Context, _ string, filter admin.ObjectFilter, _ admin.Page) (*admin.List[admin.Resource], error) {
	all := []admin.Resource{{APIVersion: "v1", Kind: "Service", Name: "core"}, {APIVersion: "serving.example/v1", Kind: "Service", Name: "custom"}}
	return &admin.List[admin.Resource]{Items: slices.DeleteFunc(all, func(r admin.Resource) bool { return !strings.EqualFold(r.Kind, filter.Kind) })}, nil
}

var reported = &admin.Cluster{Name: "edge", Permissions: &protocol.Permissions{}}

func open(t *testing.T, cluster *admin.Cluster, kind string) (*query.Index, query.Query) {
	t.Helper()
	queries, err := query.Parse([]string{kind}, "")
	require.NoError(t, err)
	index, err := query.NewIndex(t.Context(), mirror{}, cluster, queries)
	require.NoError(t, err)
	return index, queries[0]
}

func TestArgumentsAreReadAsKubectlDoes(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"": "[shop]", "all": "[shop]", "cm,svc": "[cm shop svc shop]", "cm a b": "[cm shop/a cm shop/b]", "cm/a svc/b": "[cm shop/a svc shop/b]",
	} {
		queries, err := query.Parse(strings.Fields(args), "shop")
		require.NoError(t, err)
		require.Equal(t, want, fmt.Sprint(queries), args)
	}
	for _, args := range []string{"cm,", "cm/", "cm/a b", "cm a/b", "cm,svc/a"} {
		_, err := query.Parse(strings.Fields(args), "")
		require.Equal(t, exit.Usage, exit.CodeOf(err), args)
	}
}

func TestKindsOfOneNameAreToldApartByTheirGroup(t *testing.T) {
	t.Parallel()
	for kind, want := range map[string]string{"services": "core", "services.serving.example": "custom"} {
		index, q := open(t, reported, kind)
		resources, err := index.Resources(t.Context(), q)
		require.NoError(t, err)
		require.Len(t, resources, 1)
		require.Equal(t, want, resources[0].Name)
	}
}

func TestAnEmptyAnswerIsExplained(t *testing.T) {
	t.Parallel()
	for kind, want := range map[string]exit.Code{"namespaces": exit.OK, "secrets": exit.Failed, "pods": exit.NotFound, "mice": exit.Usage} {
		index, q := open(t, reported, kind)
		require.Equal(t, want, exit.CodeOf(index.Explain(q)), kind)
		require.False(t, index.Unreported(q))
	}
	index, q := open(t, &admin.Cluster{Name: "edge"}, "mice")
	require.NoError(t, index.Explain(q))
	require.True(t, index.Unreported(q))
}

func TestABrokenKindIsNamedOnce(t *testing.T) {
	t.Parallel()
	index, _ := open(t, reported, "secrets")
	secret := admin.Resource{APIVersion: "v1", Kind: "Secret"}
	require.Equal(t, []string{"the operator of cluster edge cannot read Secret: no RBAC"},
		index.Broken([]admin.Resource{secret, {APIVersion: "v1", Kind: "Service"}, secret}))
}

func TestANamespaceThatEveryKindWouldIgnoreIsRefused(t *testing.T) {
	t.Parallel()
	for kinds, want := range map[string]exit.Code{"namespaces": exit.Usage, "namespaces,pods": exit.OK} {
		queries, err := query.Parse([]string{kinds}, "shop")
		require.NoError(t, err)
		_, err = query.NewIndex(t.Context(), mirror{}, reported, queries)
		require.Equal(t, want, exit.CodeOf(err), kinds)
	}
}

package scope_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/appbahn/tunnel/operator/internal/scope"
)

func TestKinds(t *testing.T) {
	for _, c := range []struct{ list, allowed, refused []string }{
		{nil, []string{"App.tunnel.appbahn.eu", "Namespace", "ConfigMap", "Secret"}, []string{"Pod", "App.kappctrl.k14s.io", "Secret.example.com"}},
		{[]string{"deployment", "Service"}, []string{"Deployment.apps", "Service"}, []string{"ConfigMap", "Service.serving.knative.dev"}},
		{[]string{"Widget"}, []string{"Widget.a.example", "Widget.b.example"}, []string{"Gadget.a.example"}},
		{[]string{"Widget.a.example"}, []string{"Widget.a.example"}, []string{"Widget.b.example", "Widget.sub.a.example"}},
		{[]string{"*.apps"}, []string{"Deployment.apps", "StatefulSet.apps"}, []string{"Pod"}},
		{[]string{"*"}, []string{"Pod", "Widget.a.example"}, nil},
	} {
		rules, err := scope.New(scope.Settings{Kinds: c.list})
		require.NoError(t, err)
		for _, kind := range c.allowed {
			require.NoError(t, rules.CheckKind(schema.ParseGroupKind(kind)), c.list)
		}
		for _, kind := range c.refused {
			require.ErrorContains(t, rules.CheckKind(schema.ParseGroupKind(kind)), "Options.AllowedKinds", "%s by %s", kind, c.list)
		}
	}
}

func TestNamespaces(t *testing.T) {
	for _, c := range []struct {
		allowed, denied    []string
		namespace, setting string
	}{
		{nil, nil, "shop", ""},
		{nil, nil, "own", "Options.Namespace"},
		{[]string{"own"}, nil, "own", "Options.Namespace"},
		{nil, nil, "kube-system", "Options.AllowedNamespaces"},
		{nil, []string{"shop"}, "kube-system", "Options.AllowedNamespaces"},
		{[]string{"*"}, nil, "kube-public", "Options.AllowedNamespaces"},
		{[]string{"*", "kube-public"}, nil, "kube-public", ""},
		{[]string{"team-*"}, nil, "team-a", ""},
		{[]string{"team-*"}, nil, "my-team-a", "Options.AllowedNamespaces"},
		{[]string{"team-*"}, []string{"*-prod"}, "team-prod", "Options.DeniedNamespaces"},
	} {
		rules, err := scope.New(scope.Settings{OwnNamespace: "own", AllowedNamespaces: c.allowed, DeniedNamespaces: c.denied})
		require.NoError(t, err)
		for _, err := range []error{
			rules.CheckObject(schema.GroupKind{Kind: "ConfigMap"}, c.namespace, "any"),
			rules.CheckObject(schema.GroupKind{Kind: "Namespace"}, "", c.namespace),
		} {
			if c.setting == "" {
				require.NoError(t, err, c)
			} else {
				require.ErrorContains(t, err, c.setting, c)
			}
		}
	}
}

func TestAnEntryThatCannotMatchIsRefused(t *testing.T) {
	for setting, settings := range map[string]scope.Settings{
		"Options.AllowedKinds":      {Kinds: []string{"apps/v1/Deployment"}},
		"Options.AllowedNamespaces": {AllowedNamespaces: []string{"team-[a"}},
		"Options.DeniedNamespaces":  {DeniedNamespaces: []string{"Prod"}},
	} {
		_, err := scope.New(settings)
		require.ErrorContains(t, err, setting)
	}
}

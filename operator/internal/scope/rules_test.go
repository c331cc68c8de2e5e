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
			require.ErrorContains(t, rules.CheckKind(schema.ParseGroupKind(kind)), "OPERATOR_ALLOWED_KINDS", "%s by %s", kind, c.list)
		}
	}
}

func TestNamespaces(t *testing.T) {
	for _, c := range []struct {
		allowed, denied    []string
		namespace, setting string
	}{
		{nil, nil, "shop", ""},
		{nil, nil, "own", "OPERATOR_NAMESPACE"},
		{[]string{"own"}, nil, "own", "OPERATOR_NAMESPACE"},
		{nil, nil, "kube-system", "OPERATOR_ALLOWED_NAMESPACES"},
		{nil, []string{"shop"}, "kube-system", "OPERATOR_ALLOWED_NAMESPACES"},
		{[]string{"*"}, nil, "kube-public", "OPERATOR_ALLOWED_NAMESPACES"},
		{[]string{"*", "kube-public"}, nil, "kube-public", ""},
		{[]string{"team-*"}, nil, "team-a", ""},
		{[]string{"team-*"}, nil, "my-team-a", "OPERATOR_ALLOWED_NAMESPACES"},
		{[]string{"team-*"}, []string{"*-prod"}, "team-prod", "OPERATOR_DENIED_NAMESPACES"},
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
		"OPERATOR_ALLOWED_KINDS":      {Kinds: []string{"apps/v1/Deployment"}},
		"OPERATOR_ALLOWED_NAMESPACES": {AllowedNamespaces: []string{"team-[a"}},
		"OPERATOR_DENIED_NAMESPACES":  {DeniedNamespaces: []string{"Prod"}},
	} {
		_, err := scope.New(settings)
		require.ErrorContains(t, err, setting)
	}
}

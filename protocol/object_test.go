package protocol_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

func TestRefOf(t *testing.T) {
	t.Parallel()
	ref, err := protocol.RefOf([]byte(`{"apiVersion":"apps/v1","kind":"Deployment","KIND":"Secret",
		"metadata":{"namespace":"shop","name":"web","uid":"u"},"spec":{"name":"other"}}`))
	require.NoError(t, err)
	require.Equal(t, protocol.ObjectRef{APIVersion: "apps/v1", Kind: "Deployment", Namespace: "shop", Name: "web", UID: "u"}, ref)
	require.Equal(t, "apps", ref.Group())
	require.Equal(t, "Deployment shop/web", ref.String())
	require.Equal(t, "Namespace shop", protocol.ObjectRef{Kind: "Namespace", Name: "shop"}.String())
}

func TestRefOfNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	const head = `{"apiVersion":"v1","kind":"A","metadata":`
	for manifest, want := range map[string]string{
		`null`:                           "must be a JSON object",
		`[]`:                             "must be a JSON object",
		`{}`:                             "apiVersion is missing",
		`{"apiVersion":"v1","Kind":"A"}`: "kind is missing",
		head + `null}`:                   "name is missing",
		head + `"a"}`:                    "metadata must be an object",
		head + `{"name":7}}`:             "name must be a string",
		head + `{"name":"a","uid":{}}}`:  "uid must be a string",
		head + `{"name":"` + strings.Repeat("x", 513) + `"}}`: "name is longer than 512 bytes",
	} {
		_, err := protocol.RefOf([]byte(manifest))
		require.ErrorContains(t, err, want, manifest)
	}
}

func TestOnlyTheCoreKindIsASecret(t *testing.T) {
	t.Parallel()
	for ref, want := range map[protocol.ObjectRef]bool{
		{APIVersion: "v1", Kind: "Secret"}:              true,
		{APIVersion: "v1", Kind: "secret"}:              true,
		{APIVersion: "/v1", Kind: "Secret"}:             true,
		{APIVersion: "acme.example/v1", Kind: "Secret"}: false,
		{APIVersion: "v1", Kind: "ConfigMap"}:           false,
	} {
		require.Equal(t, want, ref.IsSecret(), "%#v", ref)
	}
}

func TestADeleteTakesThePhasesBackwards(t *testing.T) {
	phases := protocol.CommandApply.Phases()
	require.Equal(t, []protocol.Phase{protocol.PhaseDefine, protocol.PhaseMain, protocol.PhaseRoute}, phases)
	require.Equal(t, phases, protocol.CommandDiff.Phases())
	slices.Reverse(phases)
	require.Equal(t, phases, protocol.CommandDelete.Phases())
}

package apply

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/protocol"
)

func TestSomeoneElsesObjectIsLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.create(f.configMap("theirs", "1"))
	version := f.live(f.configMap("theirs", "")).GetResourceVersion()

	f.applied(f.configMap("theirs", "2")).fails(protocol.AckConflict, "ConfigMap "+f.id+"/theirs: ", "OPERATOR_ADOPT")
	require.Empty(t, f.diffed(f.configMap("theirs", "2")).fails(protocol.AckConflict).objects[0].Diff)
	f.deleted(f.ref(f.configMap("theirs", ""))).fails(protocol.AckPermissionDenied, scope.ManagedLabel)
	require.Equal(t, version, f.live(f.configMap("theirs", "")).GetResourceVersion())
}

func TestAdoptionTakesAnApply(t *testing.T) {
	f := newFixture(t)
	f.config.Adopt = true
	f.create(f.configMap("theirs", "1"))

	f.deleted(f.ref(f.configMap("theirs", ""))).fails(protocol.AckPermissionDenied)
	f.applied(f.configMap("theirs", "2")).is("configured")
	f.deleted(f.ref(f.configMap("theirs", ""))).is("deleted")
}

func TestAnAppNeedsNoLabel(t *testing.T) {
	f := newFixture(t)
	app := func(name, image string) json.RawMessage {
		return f.manifest(`{apiVersion: tunnel.appbahn.eu/v1, kind: App, metadata: {namespace: $ID, name: %s}, spec: {image: %s}}`, name, image)
	}
	f.create(app("a", "old"))
	f.create(app("b", "old"))
	f.applied(app("a", "new")).is("configured")
	f.deleted(f.ref(app("b", "old"))).is("deleted")
}

func TestTheOwnersListsBindEveryCommand(t *testing.T) {
	f := newFixture(t)
	own := f.configMap("managed", "1")
	f.applied(own).is("created")
	f.allow(scope.Settings{OwnNamespace: f.id, AllowedNamespaces: []string{f.id, f.id + "-*"}, DeniedNamespaces: []string{f.id + "-prod"}})
	for _, c := range []struct {
		manifest json.RawMessage
		setting  string
	}{
		{own, "OPERATOR_NAMESPACE"},
		{f.manifest(`{apiVersion: v1, kind: Namespace, metadata: {name: $ID}}`), "OPERATOR_NAMESPACE"},
		{f.manifest(`{apiVersion: v1, kind: Namespace, metadata: {namespace: $ID-ok, name: $ID-prod}}`), "OPERATOR_DENIED_NAMESPACES"},
		{f.manifest(`{apiVersion: v1, kind: ConfigMap, metadata: {name: $ID}}`), "OPERATOR_ALLOWED_NAMESPACES"},
		{f.manifest(`{apiVersion: v1, kind: Secret, metadata: {namespace: kube-system, name: $ID}}`), "OPERATOR_ALLOWED_NAMESPACES"},
		{f.manifest(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $ID}}`), "OPERATOR_ALLOWED_KINDS"},
	} {
		f.applied(c.manifest).fails(protocol.AckPermissionDenied, c.setting)
		f.diffed(c.manifest).fails(protocol.AckPermissionDenied, c.setting)
		f.deleted(f.ref(c.manifest)).fails(protocol.AckPermissionDenied, c.setting)
	}
	require.NotNil(t, f.live(own))
}

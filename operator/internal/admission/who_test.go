package admission

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/protocol"
)

func TestWithNoEnvironmentOnlyTheOperatorWrites(t *testing.T) {
	f := start(t)
	requireDenied(t, f.create(cluster, "direct", 1), "no policy yet", "appbahnctl policy set")
	require.NoError(t, f.create(f.operator, "first", 1))

	f.setPolicy(protocol.QuotaRBAC{PlatformAdminGroups: []string{"platform"}, Environments: []protocol.Environment{{Namespace: "other"}}})
	requireDenied(t, f.create(f.as("admin", "platform"), "direct", 1), f.namespace+`" has no environment`, "appbahnctl policy set")
	require.NoError(t, f.create(f.operator, "second", 1))
}

func TestAnEnvironmentAdmitsItsUsersItsGroupsAndPlatformAdmins(t *testing.T) {
	f := start(t)
	f.setPolicy(protocol.QuotaRBAC{
		PlatformAdminGroups: []string{"platform"},
		Environments: []protocol.Environment{
			{Namespace: "other", AllowedUserSubjects: []string{"neighbour"}},
			{Namespace: f.namespace, AllowedUserSubjects: []string{"member"}, AllowedOIDCGroups: []string{"shop"}},
		},
	})
	require.NoError(t, f.create(f.member, "by-user", 1))
	require.NoError(t, f.create(f.as("developer", "staff", "shop"), "by-group", 1))
	require.NoError(t, f.create(f.as("admin", "platform"), "by-admin", 1))

	requireDenied(t, f.create(f.as("neighbour"), "web", 1), `user "neighbour" may not write`, "allowedUserSubjects")
	requireDenied(t, f.create(f.as("shop", "member"), "web", 1), "may not write")
	requireDenied(t, f.create(cluster, "web", 1), "may not write")
}

func TestEveryKindOfWriteNeedsTheRight(t *testing.T) {
	f := start(t)
	f.limit(protocol.Limits{})
	require.NoError(t, f.create(f.member, "web", 2))

	stranger := f.as("stranger")
	// The configuration lists the spec's fields, so a new one must be added there.
	changes := map[string]string{
		"image": `"other"`, "replicas": `0`, "cpu": `"101m"`, "memory": `null`, "env": `[{"name":"A"}]`, "port": `80`, "expose": `true`,
	}
	for field := range reflect.TypeFor[appv1.AppSpec]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		require.Contains(t, changes, name)
		requireDenied(t, f.patch(stranger, "web", fmt.Sprintf(`{"spec":{%q:%s}}`, name, changes[name])), "may not write")
	}
	const fromSecret = `{"spec":{"env":[{"name":"A","value":"a"},{"name":"B","valueFrom":{"secretKeyRef":{"name":"s","key":"k"}}}]}}`
	require.NoError(t, f.patch(f.member, "web", fromSecret))
	requireDenied(t, f.patch(stranger, "web", strings.Replace(fromSecret, `"a"`, `"other"`, 1)), "may not write")
	requireDenied(t, f.patch(stranger, "web", strings.Replace(fromSecret, `"k"`, `"other"`, 1)), "may not write")
	requireDenied(t, f.patch(stranger, "web", `{"metadata":{"labels":{"team":"other"}}}`), "may not write")
	requireDenied(t, f.scale(stranger, "web", 0), "may not write")
	requireDenied(t, stranger.Delete(t.Context(), f.app("web", 0)), "may not write")
	require.NoError(t, f.member.Delete(t.Context(), f.app("web", 0)))
}

func TestAppsThatWouldNeverRunAreRefused(t *testing.T) {
	f := install(t)
	f.config.Allowed = clustertest.Only("other")
	f.run()
	f.limit(protocol.Limits{})
	requireDenied(t, f.create(f.member, "web", 1), "OPERATOR_ALLOWED_NAMESPACES")
	_, denied := f.trail()
	require.Empty(t, denied, "the platform may not see this namespace")
}

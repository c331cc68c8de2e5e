package apply

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/protocol"
)

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func (a ack) hides(values ...string) {
	a.t.Helper()
	for _, value := range values {
		require.NotContains(a.t, fmt.Sprintf("%#v %v", a.objects, a.err), value)
		require.NotContains(a.t, fmt.Sprintf("%#v %v", a.objects, a.err), encode(value))
	}
}

func TestStringDataCanBeRepeatedAndRemoved(t *testing.T) {
	f := newFixture(t)
	f.applied(f.secret(`stringData: {user: shop, old: x}`)).is("created")
	f.applied(f.secret(`stringData: {user: shop, old: x}`)).is("unchanged")
	f.applied(f.secret(`stringData: {user: shop}`)).is("configured")
	require.Equal(t, map[string]any{"user": encode("shop")}, f.live(f.secret(`data: {}`)).Object["data"])
}

func TestADiffShowsWhichValuesChangeAndNoValue(t *testing.T) {
	f := newFixture(t)
	before := f.secret(`stringData: {same: s3cret-same, changed: s3cret-old, removed: s3cret-removed}`)
	f.diffed(before).is("created").hides("s3cret-same", "s3cret-old")
	f.applied(before).is("created")
	require.NoError(t, f.patch(before, `{"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "s3cret-copy"}}}`))
	f.diffed(before).is("unchanged")

	result := f.diffed(f.secret(`stringData: {same: s3cret-same, changed: s3cret-new, added: s3cret-added}`)).is("configured")
	result.hides("s3cret-same", "s3cret-old", "s3cret-new", "s3cret-added", "s3cret-removed", "s3cret-copy")
	for _, line := range []string{"+  added: '***'", "-  changed: '***'", "+  changed: '*** (changed)'", "-  removed: '***'", "   same: '***'"} {
		require.Contains(t, result.objects[0].Diff, "\n"+line+"\n")
	}
	f.diffed(f.manifest(`{apiVersion: v1, kind: Namespace, metadata: {name: $ID-new}}`),
		f.manifest(`{apiVersion: v1, kind: Secret, metadata: {namespace: $ID-new, name: db}, stringData: {a: s3cret-a}}`)).is("created created").hides("s3cret-a")
}

func TestErrorsQuoteNoValue(t *testing.T) {
	f := newFixture(t)
	for _, content := range []string{
		`stringData: {pin: 73519046}`, `data: {pin: "73519046!"}`, `data: "73519046"`, `stringdata: {pin: "73519046"}`,
		`type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: "73519046"}`,
	} {
		f.applied(f.secret(content)).fails(protocol.AckInvalidArgument).hides("73519046")
	}

	f.intercept(func(*http.Request) error {
		return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New(`webhook: "weak\npassword" (`+encode("weak\npassword")+`) and e are too easy`))
	})
	f.applied(f.secret(`stringData: {a: "weak\npassword", b: e}`)).fails(protocol.AckPermissionDenied, `webhook: "***" (***) and *** are too easy`)
}

func TestATokenSecretNeedsTheRightToServiceAccounts(t *testing.T) {
	f := newFixture(t)
	token := f.manifest(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
		metadata: {namespace: $ID, name: token, annotations: {kubernetes.io/service-account.name: admin}}}`)
	f.allow(scope.Settings{})
	f.applied(token).fails(protocol.AckPermissionDenied, "ServiceAccount", "OPERATOR_ALLOWED_KINDS")
	f.diffed(token).fails(protocol.AckPermissionDenied, "ServiceAccount")

	f.allow(scope.Settings{Kinds: []string{"Secret", "ServiceAccount"}})
	f.applied(token).is("created")
}

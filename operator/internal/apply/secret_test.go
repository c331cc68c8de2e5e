package apply

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/protocol/secret"
)

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// hides requires that no value shows in a result, nor in any error that one wraps.
func (r results) hides(values ...string) {
	r.t.Helper()
	shown := fmt.Sprintf("%#v", r.objects)
	for _, object := range r.objects {
		shown += fmt.Sprint(object.Unchecked)
		if object.Err != nil {
			for err := object.Err.Err; err != nil; err = errors.Unwrap(err) {
				shown += err.Error()
			}
		}
	}
	for _, value := range values {
		require.NotContains(r.t, shown, value)
		require.NotContains(r.t, shown, encode(value))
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
	require.Equal(t, result.objects[0].Diff, secret.RedactDiff(result.objects[0].Diff), "the platform has nothing to add")
	for _, line := range []string{"+  added: '***'", "-  changed: '***'", "+  changed: '*** (changed)'", "-  removed: '***'", "   same: '***'"} {
		require.Contains(t, result.objects[0].Diff, "\n"+line+"\n")
	}
	f.diffed(f.manifest(`{apiVersion: v1, kind: Namespace, metadata: {name: $ID-new}}`),
		f.manifest(`{apiVersion: v1, kind: Secret, metadata: {namespace: $ID-new, name: db}, stringData: {a: s3cret-a}}`)).is("created created").hides("s3cret-a")
}

func TestErrorsNameTheCauseAndQuoteNoValue(t *testing.T) {
	f := newFixture(t)
	for content, cause := range map[string]string{
		`stringData: {pin: 73519046}`:                                `"pin" in stringData must be a string`,
		`data: {pin: "73519046!"}`:                                   `"pin" in data is not base64`,
		`data: "73519046"`:                                           "data must be a map",
		`stringdata: {pin: "73519046"}`:                              ".stringdata: field not declared",
		`stringData: {"pin:73519046"}`:                               "data is not valid",
		`type: {pin: "73519046"}`:                                    ".type: expected string",
		`type: kubernetes.io/tls, stringData: {tls.crt: "73519046"}`: "data[tls.key] is required",
		`type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: "73519046"}`: "data[.dockerconfigjson] is not valid",
	} {
		f.applied(f.secret(content)).fails(ReasonInvalid, cause).hides("73519046")
	}
	f.diffed(f.bundle()[3], f.manifest(`{apiVersion: v1, kind: Secret, metadata: {namespace: $ID-new, name: db}, stringdata: {pin: "73519046"}}`)).
		fails(ReasonInvalid, ".stringdata").hides("73519046")
}

func TestAPolicyThatQuotesASecretIsNamedAndNotQuoted(t *testing.T) {
	f := newFixture(t)
	f.applied(f.secret(`stringData: {password: s3cret-stored}`)).is("created")
	f.enforce("secrets", `{expression: "false", messageExpression:
		"object.data.password.upperAscii() + ' was ' + (oldObject == null ? '' : oldObject.data.password)"}`, "",
		f.manifest(`{apiVersion: v1, kind: Secret, metadata: {namespace: $ID, name: probe}, stringData: {password: a}}`))
	updated := f.secret(`stringData: {password: s3cret-sent}`)
	for _, result := range []results{f.applied(updated), f.diffed(updated)} {
		result.fails(ReasonForbidden, "ValidatingAdmissionPolicy '"+f.id+"'").hides("s3cret-stored", strings.ToUpper(encode("s3cret-sent")))
	}
	f.intercept(func(*http.Request) error {
		return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("s3cret-stored is in use"))
	})
	f.deleted(f.ref(updated)).fails(ReasonForbidden).hides("s3cret-stored")
}

func TestATokenSecretNeedsTheRightToServiceAccounts(t *testing.T) {
	f := newFixture(t)
	token := f.manifest(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
		metadata: {namespace: $ID, name: token, annotations: {kubernetes.io/service-account.name: admin}}}`)
	f.allow(scope.Settings{})
	f.applied(token).fails(ReasonForbidden, "ServiceAccount", "Options.AllowedKinds")
	f.diffed(token).fails(ReasonForbidden, "ServiceAccount")

	f.allow(scope.Settings{Kinds: []string{"Secret", "ServiceAccount"}})
	f.applied(token).is("created")
}

package apply

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/operator/internal/clustertest"
)

func (f *fixture) typedCRD(properties string) json.RawMessage {
	return f.manifest(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$ID.example},
		spec: {group: $ID.example, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
			schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}}}]}}`, properties)
}

func (f *fixture) widget(name, spec string) json.RawMessage {
	return f.manifest(`{apiVersion: $ID.example/v1, kind: Widget, metadata: {namespace: $ID, name: %s}, spec: {%s}}`, name, spec)
}

// A retry would end as Timeout, so the status also shows that it failed promptly.
func TestAStoredObjectThatNoLongerFitsItsCRDIsNamed(t *testing.T) {
	f := newFixture(t)
	f.applied(f.typedCRD(`size: {type: string}`), f.widget("a", "size: large")).is("created created")
	f.applied(f.typedCRD(`size: {type: integer}`)).is("configured")
	clustertest.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, cluster.Create(t.Context(), f.object(f.widget("probe", "size: 1")), client.DryRunAll))
	})
	f.applied(f.widget("a", "size: 3")).fails(ReasonInvalid, "no longer fits its CRD", ".spec.size")
	f.diffed(f.widget("a", "size: 3")).fails(ReasonInvalid, "no longer fits its CRD")
	f.deleted(f.ref(f.widget("a", ""))).is("deleted")
}

func TestANewFieldComesWithItsCRD(t *testing.T) {
	f := newFixture(t)
	f.applied(f.typedCRD(`size: {type: string}`), f.widget("a", "size: large")).is("created created")
	upgrade := []json.RawMessage{f.typedCRD(`size: {type: string}, colour: {type: string}`), f.widget("a", "size: large, colour: red")}
	f.diffed(upgrade[1]).fails(ReasonInvalid, "colour")
	require.Equal(t, []string{"+colour: red"}, changedLines(f.diffed(upgrade...).is("configured configured").objects[1].Diff))
	f.applied(upgrade...).is("configured configured")
}

func TestAPolicysDenialIsPermissionDeniedAlsoAmongOtherChanges(t *testing.T) {
	f := newFixture(t)
	f.enforce("deployments", `{expression: "object.metadata.name != 'web'", message: "missing label team"}`, "", f.deployment("web"))
	manifests := []json.RawMessage{f.configMap("web", "1"), f.deployment("web"), f.deployment("other")}
	f.diffed(manifests...).is("created failed created").fails(ReasonForbidden, "missing label team")
	f.applied(manifests...).is("created failed created").fails(ReasonForbidden, "missing label team")
}

func TestAWebhooksDenialIsPermissionDeniedWhateverItsStatus(t *testing.T) {
	f := newFixture(t)
	for _, code := range []int32{http.StatusBadRequest, http.StatusUnauthorized, http.StatusNotFound, http.StatusUnprocessableEntity} {
		denied := apierrors.NewBadRequest(`admission webhook "rules.example.com" denied the request: not on Fridays`)
		denied.ErrStatus.Code = code
		f.intercept(func(*http.Request) error { return denied })
		f.applied(f.configMap("a", "1")).fails(ReasonForbidden, "not on Fridays")
	}
}

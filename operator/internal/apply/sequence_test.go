package apply

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/protocol"
)

func times(count int, outcome string) string {
	return strings.TrimSpace(strings.Repeat(outcome+" ", count))
}

func (f *fixture) deployment(name string) json.RawMessage {
	return f.manifest(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: $ID, name: %s}, spec: {selector: {matchLabels: {a: b}},
		template: {metadata: {labels: {a: b}}, spec: {containers: [{name: web, image: web}]}}}}`, name)
}

func (f *fixture) pod(name, spec string) json.RawMessage {
	return f.manifest(`{apiVersion: v1, kind: Pod, metadata: {namespace: $ID, name: %s}, spec: {containers: [{name: a, image: a}], %s}}`, name, spec)
}

// webhook fails closed for the Deployments of the fixture's namespace. Nothing listens at its URL.
func (f *fixture) webhook() json.RawMessage {
	return f.webhookCalling(`url: "https://127.0.0.1:1/"`, "deployments")
}

func (f *fixture) webhookCalling(backend, resource string) json.RawMessage {
	return f.manifest(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: $ID}, webhooks: [{
		name: closed.example.com, failurePolicy: Fail, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {%s},
		namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $ID}},
		rules: [{apiGroups: [apps], apiVersions: [v1], resources: [%s], operations: ["*"]}]}]}`, backend, resource)
}

// enforce installs a ValidatingAdmissionPolicy for the fixture's namespace, and
// waits until it denies probe. With a parameter, that is the ConfigMap of that name.
func (f *fixture) enforce(resource, validation, parameter string, probe json.RawMessage) {
	var paramKind, paramRef string
	if parameter != "" {
		paramKind = `paramKind: {apiVersion: v1, kind: ConfigMap},`
		paramRef = `paramRef: {name: ` + parameter + `, namespace: $ID, parameterNotFoundAction: Deny},`
	}
	f.create(f.manifest(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: $ID}, spec: {%s
		matchConstraints: {resourceRules: [{apiGroups: ["*"], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [%s]}]},
		validations: [%s]}}`, paramKind, resource, validation))
	f.create(f.manifest(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: $ID}, spec: {%s
		policyName: $ID, validationActions: [Deny], matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $ID}}}}}`, paramRef))
	clustertest.Eventually(f.t, func(c *assert.CollectT) {
		err := cluster.Create(f.t.Context(), f.object(probe), client.DryRunAll)
		require.ErrorContains(c, err, "denied request")
		require.NotContains(c, err.Error(), "not yet synced")
	})
}

// withoutBind makes the engine a user who may write roles and bindings, but
// has neither bind nor escalate.
func (f *fixture) withoutBind() {
	f.create(f.manifest(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: $ID, name: operator}, rules: [
		{apiGroups: ["", rbac.authorization.k8s.io], resources: [configmaps, roles, rolebindings], verbs: [get, create, patch]}]}`))
	f.create(f.manifest(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: $ID, name: operator},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}, subjects: [{kind: User, name: $ID}]}`))
	config := cluster.As(f.id)
	config.QPS = -1
	f.config.Objects, f.config.Metadata = dynamic.NewForConfigOrDie(config), metadata.NewForConfigOrDie(config)
	clustertest.Eventually(f.t, func(c *assert.CollectT) {
		assert.Nil(c, f.diffed(f.configMap("probe", "1")).firstError())
	})
}

func (f *fixture) roleAndBinding(i int) []json.RawMessage {
	return []json.RawMessage{
		f.manifest(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: $ID, name: role-%d},
			rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]}`, i),
		f.manifest(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: $ID, name: binding-%d},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: role-%[1]d}, subjects: [{kind: User, name: someone}]}`, i),
	}
}

func TestRolesAndTheirBindingsNeedNoRightToBind(t *testing.T) {
	f := newFixture(t)
	f.withoutBind()
	var manifests []json.RawMessage
	for i := range 20 {
		manifests = append(manifests, f.roleAndBinding(i)...)
	}
	f.diffed(manifests[1], manifests[2]).is("failed created")
	f.diffed(manifests...).is(times(40, "created"))
	f.applied(manifests...).is(times(40, "created"))
}

func TestAnObjectMayNeedAnEarlierOneOfAnyKind(t *testing.T) {
	f := newFixture(t)
	service := f.manifest(`{apiVersion: v1, kind: Service, metadata: {namespace: $ID, name: web}, spec: {ports: [{port: 80}]}}`)
	f.enforce("services", `{expression: "params.data.value == 'open'"}`, "gate", service)
	manifests := []json.RawMessage{
		f.manifest(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $ID}, value: 1}`),
		f.manifest(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: $ID-runtime}, handler: runc}`),
		f.pod("a", "priorityClassName: $ID"), f.pod("b", "runtimeClassName: $ID-runtime"),
		f.configMap("gate", "open"), service,
	}
	result := f.diffed(manifests...).is(times(6, "created"))
	require.ErrorContains(t, result.objects[2].Unchecked, "PriorityClass")
	require.Contains(t, result.objects[2].Diff, "+  priorityClassName: "+f.id)
	f.applied(manifests...).is(times(6, "created"))
}

// The interceptor stands for a webhook that knows parents, of which the operator knows nothing.
func TestAChainWithinOneKindTakesOneRound(t *testing.T) {
	f := newFixture(t)
	const length = 60
	var manifests []json.RawMessage
	for i := range length {
		manifests = append(manifests, f.configMap(fmt.Sprint(i), "1"))
	}
	var requests atomic.Int32
	f.intercept(func(request *http.Request) error {
		var i int
		if _, err := fmt.Sscan(path.Base(request.URL.Path), &i); err == nil && request.Method == http.MethodPatch {
			if requests.Add(1); i > 0 && f.live(manifests[i-1]) == nil {
				return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("its parent comes first"))
			}
		}
		return nil
	})
	f.applied(manifests...).is(times(length, "created"))
	require.LessOrEqual(t, requests.Load(), int32(2*length))
}

func TestAnObjectMayAlsoNeedALaterOne(t *testing.T) {
	f := newFixture(t)
	f.withoutBind()
	pair := f.roleAndBinding(0)
	f.applied(pair[1], pair[0]).is("created created")
}

// requireOrder fails the test if the write of later starts before earlier exists.
func (f *fixture) requireOrder(earlier, later json.RawMessage) {
	// The earlier write waits for the later one to show that it can overtake, or for a moment.
	overtaken := make(chan struct{})
	overtake := sync.OnceFunc(func() { close(overtaken) })
	f.intercept(func(request *http.Request) error {
		switch name := path.Base(request.URL.Path); {
		case request.Method != http.MethodPatch:
		case name == f.ref(earlier).Name:
			select {
			case <-overtaken:
			case <-time.After(100 * time.Millisecond):
			}
		case name == f.ref(later).Name:
			assert.NotNil(f.t, f.live(earlier), "%s overtook %s", f.ref(later), f.ref(earlier))
			overtake()
		}
		return nil
	})
}

func TestWhatARetryCannotRepairKeepsItsOrder(t *testing.T) {
	f := newFixture(t)
	for _, pair := range [][2]json.RawMessage{
		{f.manifest(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: $ID, name: account}}`), f.pod("runner", "serviceAccountName: account")},
		{f.configMap("settings", "1"), f.deployment("reader")},
		{f.pod("greedy", ""), f.manifest(`{apiVersion: v1, kind: LimitRange, metadata: {namespace: $ID, name: limits}, spec: {limits: []}}`)},
		{f.manifest(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $ID}, provisioner: a.example/b}`), f.configMap("user", "1")},
		{f.deployment("backend"), f.webhook()},
	} {
		f.requireOrder(pair[0], pair[1])
		f.applied(pair[0], pair[1]).is("created created")
	}
}

func TestAWebhookComesLastAndGoesFirst(t *testing.T) {
	f := newFixture(t)
	f.requireOrder(f.deployment("backend"), f.webhook())
	f.applied(f.webhook(), f.deployment("backend")).is("created created")
	clustertest.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, cluster.Create(t.Context(), f.object(f.deployment("probe")), client.DryRunAll), "failed calling webhook")
	})

	f.intercept(func(request *http.Request) error {
		if request.Method == http.MethodDelete && path.Base(request.URL.Path) == "backend" {
			assert.Nil(t, f.live(f.webhook()))
		}
		return nil
	})
	f.deleted(f.ref(f.deployment("backend")), f.ref(f.webhook())).is("deleted deleted")
}

func TestAWebhookOrAnAPIServiceIsNotCreatedWithoutItsBackend(t *testing.T) {
	f := newFixture(t)
	// No request matches the webhook, so the API server never dials the Service.
	webhook := f.webhookCalling(`service: {namespace: $ID, name: hook}`, "unheardofs")
	apiService := f.manifest(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.$ID.example},
		spec: {group: $ID.example, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: $ID, name: hook}}}`)
	broken := f.manifest(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: $ID, name: backend}}`)

	result := f.applied(apiService, webhook, broken).is("failed failed failed")
	for _, route := range result.objects[:2] {
		require.ErrorContains(t, route.Err, "without its backend Deployment "+f.id+"/backend")
	}
	f.applied(webhook, f.manifest(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: $ID, name: backend, labels: {version: 1}}}`)).is("failed failed")
	require.Nil(t, f.live(webhook))

	f.applied(webhook, f.deployment("backend")).is("created created")
	f.applied(webhook, f.manifest(`{apiVersion: v1, kind: Service, metadata: {namespace: $ID, name: hook}}`)).is("unchanged failed")
}

func TestAChangeToAWebhookMayBeTheFixForAnEarlierObject(t *testing.T) {
	f := newFixture(t)
	f.applied(f.webhook()).is("created")
	clustertest.Eventually(t, func(c *assert.CollectT) {
		assert.Error(c, cluster.Create(t.Context(), f.object(f.deployment("web")), client.DryRunAll))
	})
	fix := f.webhookCalling(`url: "https://127.0.0.1:1/"`, "unheardofs")
	f.diffed(fix, f.deployment("web")).is("configured created")
	f.applied(fix, f.deployment("web")).is("configured created")
}

func TestManyObjectsThatKeepFailingDoNotKeepALaterOneFromItsTurn(t *testing.T) {
	f := newFixture(t)
	var manifests []json.RawMessage
	for i := range 20 {
		manifests = append(manifests,
			f.manifest(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $ID-%d}, provisioner: a.example/b}`, i),
			f.manifest(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $ID-%d}, value: 1}`, i))
	}
	var fixed atomic.Bool
	f.intercept(func(request *http.Request) error {
		if path.Base(request.URL.Path) == "fix" {
			fixed.Store(true)
		}
		if !fixed.Load() {
			return apierrors.NewServiceUnavailable("not yet")
		}
		return nil
	})
	f.applied(append(manifests, f.configMap("fix", "1"))...).is(times(41, "created"))
}

func TestANamespaceThatExistsKeepsItsPlace(t *testing.T) {
	f := newFixture(t)
	const namespace = `{apiVersion: v1, kind: Namespace, metadata: {name: $ID, labels: {pod-security.kubernetes.io/enforce: %s}}}`
	f.config.Adopt = true
	f.applied(f.manifest(namespace, "privileged")).is("configured")
	live := f.live(f.manifest(namespace, ""))
	f.config.LastSeen = func(ref protocol.ObjectRef) (seen metav1.ObjectMeta) {
		if ref.Kind == "Namespace" {
			seen.UID, seen.ResourceVersion = live.GetUID(), live.GetResourceVersion()
		}
		return seen
	}
	f.intercept(func(request *http.Request) error {
		if request.Method == http.MethodPatch && path.Base(request.URL.Path) == f.id {
			assert.NotNil(t, f.live(f.pod("root", "")))
		}
		return nil
	})
	f.applied(f.pod("root", ""), f.manifest(namespace, "restricted")).is("created configured")
}

func TestUnrelatedObjectsGoSideBySide(t *testing.T) {
	f := newFixture(t)
	f.applied(clustertest.WidgetCRD(f.id+".example", "Namespaced")).is("created")
	var manifests []json.RawMessage
	for i := range 5 {
		manifests = append(manifests, f.deployment(fmt.Sprint("d", i)),
			f.manifest(`{apiVersion: $ID.example/v1, kind: Widget, metadata: {namespace: $ID, name: w%d}}`, i),
			f.manifest(`{apiVersion: v1, kind: Service, metadata: {namespace: $ID, name: s%d}, spec: {clusterIP: None}}`, i),
			f.manifest(`{apiVersion: v1, kind: ConfigMap, metadata: {name: $ID-%d}}`, i))
	}
	var arrived atomic.Int32
	all := make(chan struct{})
	f.intercept(func(request *http.Request) error {
		if request.Method != http.MethodPatch {
			return nil
		}
		if int(arrived.Add(1)) == len(manifests) {
			close(all)
		}
		select {
		case <-all:
		case <-request.Context().Done():
			assert.Fail(t, "not all writes were in flight at once")
		}
		return nil
	})
	f.applied(manifests...).is(times(len(manifests), "created"))
}

func TestADiffCountsOnTheEarlierPartsOfItsSeries(t *testing.T) {
	f := newFixture(t)
	bundle := f.bundle()
	f.diffedIn("s", bundle[2:]...).is("created created")
	f.diffedIn("s", bundle[:2]...).is("created created")
	f.diffedIn("another", bundle[:2]...).is("failed failed")
}

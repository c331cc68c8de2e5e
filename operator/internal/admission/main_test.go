package admission

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/yaml"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/operator/internal/setting"
	"github.com/appbahn/tunnel/operator/internal/snapshot"
	"github.com/appbahn/tunnel/protocol"
)

const (
	operatorUser = "the-operator"
	unreachable  = "failed calling webhook"
)

var cluster clustertest.Cluster

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// fixture is a namespace in which RBAC lets everybody write Apps, under the
// webhook configuration of the manifests.
type fixture struct {
	t         *testing.T
	namespace string
	config    Config
	snapshots *snapshot.Store
	// operator has the webhook's own identity, and member is listed by limit.
	operator, member client.Client
	stop             func()

	mu        sync.Mutex
	approvals []protocol.AdmissionApproved
	denials   []protocol.AdmissionDenied
}

func start(t *testing.T) *fixture {
	f := install(t)
	f.run()
	return f
}

// install returns once the API server enforces the configuration, with no operator yet.
func install(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, namespace: cluster.CreateNamespace(t)}
	f.operator, f.member = f.as(operatorUser), f.as("member")
	f.config = Config{
		Endpoint: Endpoint{Listen: "127.0.0.1:0", URL: "https://127.0.0.1:0", Configuration: f.namespace, Namespace: f.namespace},
		Fence:    func(context.Context) error { return nil }, Names: setting.Names{"Options.AllowedNamespaces": "OPERATOR_ALLOWED_NAMESPACES"},
		Allowed: clustertest.Only(f.namespace), Audit: f, Logger: slog.New(slog.DiscardHandler),
	}
	named := metav1.ObjectMeta{Namespace: f.namespace, Name: "apps"}
	for _, object := range []client.Object{
		&rbacv1.Role{ObjectMeta: named, Rules: []rbacv1.PolicyRule{{APIGroups: []string{appv1.GroupVersion.Group}, Resources: []string{"*"}, Verbs: []string{"*"}}}},
		&rbacv1.RoleBinding{ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "apps"}, Subjects: []rbacv1.Subject{{Kind: "Group", Name: "system:authenticated"}}},
		f.configuration(),
	} {
		require.NoError(t, cluster.Create(t.Context(), object))
	}
	clustertest.Eventually(t, func(c *assert.CollectT) { assert.ErrorContains(c, f.probe(), unreachable) })
	return f
}

func (f *fixture) configuration() *registrationv1.ValidatingWebhookConfiguration {
	manifest, err := os.ReadFile("../../../deploy/webhook/configuration.yaml")
	require.NoError(f.t, err)
	var configuration registrationv1.ValidatingWebhookConfiguration
	require.NoError(f.t, yaml.UnmarshalStrict(manifest, &configuration))
	require.Equal(f.t, DefaultConfiguration, configuration.Name)
	configuration.Name = f.namespace
	webhook := &configuration.Webhooks[0]
	webhook.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: f.namespace}}
	webhook.ClientConfig = registrationv1.WebhookClientConfig{URL: new("https://127.0.0.1:0")}
	return &configuration
}

func untilStopped(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func (f *fixture) run() {
	f.launch(untilStopped)
	f.awaitAnswer()
}

func (f *fixture) launch(inner manager.RunnableFunc) {
	f.snapshots = snapshot.NewStore(cluster, f.namespace, f.config.Logger)
	f.config.Policy = f.snapshots.QuotaRBAC
	f.stop = cluster.StartManager(f.t, cluster.As(operatorUser, "system:masters"), func(mgr manager.Manager) error {
		webhook, err := New(mgr, f.config)
		require.NoError(f.t, err)
		return mgr.Add(webhook.Around(inner))
	})
}

// probe is a dry run that the webhook always denies.
func (f *fixture) probe() error {
	return f.as("stranger").Create(f.t.Context(), f.app("probe", 0), client.DryRunAll)
}

func (f *fixture) awaitAnswer() {
	f.t.Helper()
	clustertest.Eventually(f.t, func(c *assert.CollectT) { assert.ErrorContains(c, f.probe(), "denied the request") })
}

func (f *fixture) as(user string, groups ...string) client.Client {
	c, err := client.New(cluster.As(user, groups...), client.Options{Scheme: cluster.Scheme(), Mapper: cluster.RESTMapper()})
	require.NoError(f.t, err)
	return c
}

func (f *fixture) setPolicy(policy protocol.QuotaRBAC) {
	require.NoError(f.t, f.snapshots.ApplyQuotaRBAC(f.t.Context(), protocol.Snapshot[protocol.QuotaRBAC]{Revision: 1, Snapshot: policy}))
}

func (f *fixture) limit(limits protocol.Limits) {
	f.setPolicy(protocol.QuotaRBAC{Environments: []protocol.Environment{{Namespace: f.namespace, AllowedUserSubjects: []string{"member"}, Limits: limits}}})
}

// app takes 100m and 64Mi for each replica.
func (f *fixture) app(name string, replicas int32) *appv1.App {
	app := clustertest.App(f.namespace, name)
	app.Spec.Replicas, app.Spec.CPU, app.Spec.Memory = &replicas, new(resource.MustParse("100m")), new(resource.MustParse("64Mi"))
	return app
}

func (f *fixture) create(as client.Client, name string, replicas int32) error {
	return as.Create(f.t.Context(), f.app(name, replicas))
}

func (f *fixture) patch(as client.Client, name, mergePatch string) error {
	return as.Patch(f.t.Context(), f.app(name, 0), client.RawPatch("application/merge-patch+json", []byte(mergePatch)))
}

func (f *fixture) scale(as client.Client, name string, replicas int32) error {
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name}, Spec: autoscalingv1.ScaleSpec{Replicas: replicas}}
	return as.SubResource("scale").Update(f.t.Context(), f.app(name, 0), client.WithSubResourceBody(scale))
}

func (f *fixture) ReportApproval(approval protocol.AdmissionApproved) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.approvals = append(f.approvals, approval)
}

func (f *fixture) ReportDenial(denial protocol.AdmissionDenied) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.denials = append(f.denials, denial)
}

func (f *fixture) trail() ([]protocol.AdmissionApproved, []protocol.AdmissionDenied) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.approvals), slices.Clone(f.denials)
}

func requireDenied(t *testing.T, err error, parts ...string) {
	t.Helper()
	require.True(t, apierrors.IsForbidden(err), "want a denial, got: %v", err)
	for _, part := range parts {
		require.ErrorContains(t, err, part)
	}
}

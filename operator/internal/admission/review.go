package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimeadmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/operator/internal/setting"
	"github.com/appbahn/tunnel/protocol"
)

// refusalError is a decision. Any other error means that none could be made.
type refusalError string

func (e refusalError) Error() string { return string(e) }

func refuse(format string, args ...any) error { return refusalError(fmt.Sprintf(format, args...)) }

// reviewer decides on each write of an App: whether its user may make it, and
// whether it fits the namespace's quota.
type reviewer struct {
	policy  func(context.Context) (*protocol.QuotaRBAC, error)
	allowed func(namespace string) bool
	ledger  *ledger
	audit   Audit
	fence   func(context.Context) error
	writer  client.Writer
	live    client.Reader
	names   setting.Names
	logger  *slog.Logger
	// self is the operator's own username, once it is known.
	self atomic.Pointer[string]
}

// Handle allows or denies a request, or asks for a retry if it cannot decide.
func (r *reviewer) Handle(ctx context.Context, request runtimeadmission.Request) runtimeadmission.Response {
	write, err := r.writeOf(ctx, request)
	if err == nil {
		err = r.decide(ctx, write)
	}
	if err != nil && !errors.As(err, new(refusalError)) {
		r.logger.Warn("cannot decide on a write of an App", "namespace", request.Namespace, "name", request.Name, "error", err)
		return runtimeadmission.Errored(http.StatusServiceUnavailable, fmt.Errorf("cannot check the policy now; try again: %w", err))
	}
	// The platform may not see the other namespaces, nor who works in them.
	if !write.dryRun && r.allowed(write.app.Namespace) {
		r.report(write, err)
	}
	if err != nil {
		return runtimeadmission.Denied(err.Error())
	}
	return runtimeadmission.Allowed("")
}

// decide returns nil to admit a write, and a [refusalError] to deny it.
func (r *reviewer) decide(ctx context.Context, write write) error {
	namespace := write.app.Namespace
	if !r.allowed(namespace) {
		if write.operation == admissionv1.Delete {
			return nil
		}
		return refuse("the operator runs no Apps in namespace %q; see %s and %s", namespace, r.names.Of(scope.AllowedSetting), r.names.Of(scope.DeniedSetting))
	}
	policy, err := r.policy(ctx)
	if err != nil {
		return err
	}
	self, err := r.ownUsername(ctx)
	if err != nil {
		return err
	}
	environment := environmentOf(policy, namespace)
	if write.user.Username != self {
		if err := checkUser(write.user, namespace, policy, environment); err != nil {
			return err
		}
	}
	if write.operation == admissionv1.Delete {
		return nil
	}
	var limits protocol.Limits
	if environment != nil {
		limits = environment.Limits
	}
	if err := checkSized(write.app, write.old, limits); err != nil {
		return err
	}
	if err := r.ledger.admit(ctx, claimOf(write), limits); err != nil {
		return err
	}
	return r.fence(ctx)
}

// ownUsername returns the operator's own. It asks the API server, since only
// that knows whom a kubeconfig stands for.
func (r *reviewer) ownUsername(ctx context.Context) (string, error) {
	if known := r.self.Load(); known != nil {
		return *known, nil
	}
	var review authenticationv1.SelfSubjectReview
	if err := r.writer.Create(ctx, &review); err != nil {
		return "", fmt.Errorf("learn the operator's own identity: %w", err)
	}
	r.self.Store(&review.Status.UserInfo.Username)
	return review.Status.UserInfo.Username, nil
}

// environmentOf returns a namespace's part of the policy, or nil if it has none.
func environmentOf(policy *protocol.QuotaRBAC, namespace string) *protocol.Environment {
	if policy == nil {
		return nil
	}
	for _, environment := range policy.Environments {
		if environment.Namespace == namespace {
			return &environment
		}
	}
	return nil
}

// checkUser refuses a user whom the policy does not let write in the namespace.
func checkUser(user authenticationv1.UserInfo, namespace string, policy *protocol.QuotaRBAC, environment *protocol.Environment) error {
	const remedy = `with "appbahnctl policy set -f FILE", or send the change through the platform with appbahnctl`
	if policy == nil {
		return refuse("this cluster has no policy yet, so Apps cannot be written directly; add an environment for namespace %q that lists user %q %s",
			namespace, user.Username, remedy)
	}
	if environment == nil {
		return refuse("namespace %q has no environment in this cluster's policy, so its Apps cannot be written directly; add one that lists user %q %s",
			namespace, user.Username, remedy)
	}
	admitted := func(group string) bool {
		return slices.Contains(environment.AllowedOIDCGroups, group) || slices.Contains(policy.PlatformAdminGroups, group)
	}
	if slices.Contains(environment.AllowedUserSubjects, user.Username) || slices.ContainsFunc(user.Groups, admitted) {
		return nil
	}
	return refuse("user %q may not write Apps in namespace %q; add the user to its allowedUserSubjects, or one of their groups to its allowedOidcGroups, %s",
		user.Username, namespace, remedy)
}

// operationScale sets an update through the scale subresource apart in the audit trail.
const operationScale admissionv1.Operation = "SCALE"

// write is a request, in terms of Apps whatever its subresource.
type write struct {
	operation admissionv1.Operation
	user      authenticationv1.UserInfo
	dryRun    bool
	// app is what would be stored, or what would be deleted.
	app *appv1.App
	// old is what an update or a scale replaces.
	old *appv1.App
}

// writeOf decodes a request.
func (r *reviewer) writeOf(ctx context.Context, request runtimeadmission.Request) (write, error) {
	w := write{operation: request.Operation, user: request.UserInfo, dryRun: ptr.Deref(request.DryRun, false), app: &appv1.App{}}
	switch {
	case request.SubResource == "scale":
		var err error
		w.operation = operationScale
		w.old, w.app, err = r.scaled(ctx, request)
		return w, err
	case request.Operation == admissionv1.Delete:
		return w, decode(request.OldObject.Raw, w.app)
	case request.Operation == admissionv1.Update:
		w.old = &appv1.App{}
		return w, errors.Join(decode(request.OldObject.Raw, w.old), decode(request.Object.Raw, w.app))
	}
	return w, decode(request.Object.Raw, w.app)
}

// scaled returns an App before and after a write to its scale subresource. It
// reads the App, since a Scale says nothing of CPU or memory. Should the
// App have changed meanwhile, the API server drops this try and asks again.
func (r *reviewer) scaled(ctx context.Context, request runtimeadmission.Request) (before, after *appv1.App, err error) {
	var scale autoscalingv1.Scale
	if err := decode(request.Object.Raw, &scale); err != nil {
		return nil, nil, err
	}
	before = &appv1.App{}
	if err := r.live.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: request.Name}, before); err != nil {
		return nil, nil, fmt.Errorf("read the App to be scaled: %w", err)
	}
	after = before.DeepCopy()
	after.Spec.Replicas = &scale.Spec.Replicas
	return before, after, nil
}

func decode[T any](raw []byte, into *T) error {
	if err := json.Unmarshal(raw, into); err != nil {
		return fmt.Errorf("decode the object under review: %w", err)
	}
	return nil
}

// report tells the audit trail of a decision. The refusal is nil for an approval.
func (r *reviewer) report(write write, refusal error) {
	app, user, operation := write.app.DeepCopy(), write.user.Username, string(write.operation)
	if refusal != nil {
		ref := protocol.ObjectRef{APIVersion: appv1.GroupVersion.String(), Kind: appv1.Kind, Namespace: app.Namespace, Name: app.Name}
		r.audit.ReportDenial(protocol.AdmissionDenied{Object: ref, User: user, Operation: operation, Reason: refusal.Error()})
		return
	}
	app.SetGroupVersionKind(appv1.GroupVersion.WithKind(appv1.Kind))
	// Both only repeat the spec.
	app.ManagedFields = nil
	delete(app.Annotations, corev1.LastAppliedConfigAnnotation)
	resource, err := json.Marshal(app)
	if err != nil {
		r.logger.Error("cannot report an approval", "namespace", app.Namespace, "name", app.Name, "error", err)
		return
	}
	r.audit.ReportApproval(protocol.AdmissionApproved{Item: protocol.ResourceItem{Resource: resource}, User: user, Operation: operation})
}

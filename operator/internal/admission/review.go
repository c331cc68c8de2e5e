package admission

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	runtimeadmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/appbahn/tunnel/protocol"
)

// refusalError is a decision. Any other error means that none could be made.
type refusalError string

func (e refusalError) Error() string { return string(e) }

func refuse(format string, args ...any) error { return refusalError(fmt.Sprintf(format, args...)) }

type reviewer struct {
	*Webhook
	ledger *ledger
	self   atomic.Pointer[string]
}

func (r *reviewer) Handle(ctx context.Context, request runtimeadmission.Request) runtimeadmission.Response {
	write, err := r.writeOf(ctx, request)
	if err == nil {
		err = r.decide(ctx, write)
	}
	if err != nil && !errors.As(err, new(refusalError)) {
		r.config.Logger.Warn("cannot decide on a write of an App", "namespace", request.Namespace, "name", request.Name, "error", err)
		return runtimeadmission.Errored(http.StatusServiceUnavailable, fmt.Errorf("cannot check the policy now; try again: %w", err))
	}
	// The platform may not see the other namespaces, nor who works in them.
	if !write.dryRun && r.config.Allowed(write.app.Namespace) {
		r.audit(write, err)
	}
	if err != nil {
		return runtimeadmission.Denied(err.Error())
	}
	return runtimeadmission.Allowed("")
}

func (r *reviewer) decide(ctx context.Context, write write) error {
	namespace := write.app.Namespace
	if !r.config.Allowed(namespace) {
		if write.operation == admissionv1.Delete {
			return nil
		}
		return refuse("the operator runs no Apps in namespace %q; see OPERATOR_ALLOWED_NAMESPACES and OPERATOR_DENIED_NAMESPACES", namespace)
	}
	policy, err := r.config.Snapshots.QuotaRBAC(ctx)
	if err != nil {
		return err
	}
	self, err := r.ownUsername(ctx)
	if err != nil {
		return err
	}
	environment := environmentOf(policy, namespace)
	if write.user.Username != self {
		if err := checkWho(write.user, namespace, policy, environment); err != nil {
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
	if err := r.ledger.admit(ctx, write.claim(), limits); err != nil {
		return err
	}
	return r.config.Fence(ctx)
}

// ownUsername is asked of the API server, since only it knows whom a kubeconfig stands for.
func (r *reviewer) ownUsername(ctx context.Context) (string, error) {
	if known := r.self.Load(); known != nil {
		return *known, nil
	}
	var review authenticationv1.SelfSubjectReview
	if err := r.client.Create(ctx, &review); err != nil {
		return "", fmt.Errorf("learn the operator's own identity: %w", err)
	}
	r.self.Store(&review.Status.UserInfo.Username)
	return review.Status.UserInfo.Username, nil
}

func environmentOf(policy *protocol.QuotaRBAC, namespace string) *protocol.Environment {
	if policy == nil {
		return nil
	}
	index := slices.IndexFunc(policy.Environments, func(e protocol.Environment) bool { return e.Namespace == namespace })
	if index < 0 {
		return nil
	}
	return &policy.Environments[index]
}

func checkWho(user authenticationv1.UserInfo, namespace string, policy *protocol.QuotaRBAC, environment *protocol.Environment) error {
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

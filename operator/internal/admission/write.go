package admission

import (
	"context"
	"encoding/json"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimeadmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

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

func (w *Webhook) writeOf(ctx context.Context, request runtimeadmission.Request) (write, error) {
	result := write{operation: request.Operation, user: request.UserInfo, dryRun: request.DryRun != nil && *request.DryRun}
	var err error
	switch {
	case request.SubResource == "scale":
		result.operation = operationScale
		result.old, result.app, err = w.scaled(ctx, request)
	case request.Operation == admissionv1.Delete:
		result.app, err = decode[appv1.App](request.OldObject.Raw)
	case request.Operation == admissionv1.Update:
		if result.old, err = decode[appv1.App](request.OldObject.Raw); err != nil {
			return result, err
		}
		fallthrough
	default:
		result.app, err = decode[appv1.App](request.Object.Raw)
	}
	return result, err
}

// scaled reads the App, since a Scale says nothing of CPU or memory. Should the
// App have changed meanwhile, the API server drops this try and asks again.
func (w *Webhook) scaled(ctx context.Context, request runtimeadmission.Request) (before, after *appv1.App, err error) {
	scale, err := decode[autoscalingv1.Scale](request.Object.Raw)
	if err != nil {
		return nil, nil, err
	}
	before = &appv1.App{}
	if err := w.live.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: request.Name}, before); err != nil {
		return nil, nil, fmt.Errorf("read the App to be scaled: %w", err)
	}
	after = before.DeepCopy()
	after.Spec.Replicas = &scale.Spec.Replicas
	return before, after, nil
}

func decode[T any](raw []byte) (*T, error) {
	object := new(T)
	if err := json.Unmarshal(raw, object); err != nil {
		return nil, fmt.Errorf("decode the object under review: %w", err)
	}
	return object, nil
}

func (w write) claim() claim {
	c := claim{namespace: w.app.Namespace, name: w.app.Name, uid: w.app.UID, wants: amountsOf(w.app.Spec), dryRun: w.dryRun}
	if w.old != nil {
		c.uid, c.replaces, c.has = w.old.UID, w.old.ResourceVersion, amountsOf(w.old.Spec)
	}
	return c
}

func (w *Webhook) audit(write write, refusal error) {
	app, user, operation := write.app.DeepCopy(), write.user.Username, string(write.operation)
	if refusal != nil {
		ref := protocol.ObjectRef{APIVersion: appv1.GroupVersion.String(), Kind: appv1.Kind, Namespace: app.Namespace, Name: app.Name}
		w.config.Audit.ReportDenial(protocol.AdmissionDenied{Object: ref, User: user, Operation: operation, Reason: refusal.Error()})
		return
	}
	app.SetGroupVersionKind(appv1.GroupVersion.WithKind(appv1.Kind))
	// Both only repeat the spec.
	app.ManagedFields = nil
	delete(app.Annotations, corev1.LastAppliedConfigAnnotation)
	resource, err := json.Marshal(app)
	if err != nil {
		w.config.Logger.Error("cannot report an approval", "namespace", app.Namespace, "name", app.Name, "error", err)
		return
	}
	w.config.Audit.ReportApproval(protocol.AdmissionApproved{Item: protocol.ResourceItem{Resource: resource}, User: user, Operation: operation})
}

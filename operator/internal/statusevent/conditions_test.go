package statusevent

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

func (f *fixture) setCondition(name, reason, message string) {
	cluster.EditStatus(f.t, f.app, func() {
		condition := metav1.Condition{Type: name, Status: "True", Reason: reason, Message: message, LastTransitionTime: metav1.Now()}
		f.app.Status.Conditions = []metav1.Condition{condition}
		if name != appv1.ConditionReady {
			condition.Type, condition.Status = appv1.ConditionReady, "False"
			f.app.Status.Conditions = append(f.app.Status.Conditions, condition)
		}
	})
}

func TestEachChangeOfConditionIsReportedOnce(t *testing.T) {
	f := newFixture(t)
	f.setCondition(appv1.ConditionReconciling, "ImagePullBackOff", "cannot pull")
	f.start()
	f.expectUndated(protocol.SeverityWarning, "ImagePullBackOff", "cannot pull")

	cluster.Edit(t, f.app, func() { f.app.Spec.Image = "web:2" })
	f.setCondition(appv1.ConditionStalled, "ImagePullBackOff", "cannot pull")
	f.expectUndated(protocol.SeverityWarning, "ImagePullBackOff", "stalled: cannot pull")

	f.setCondition(appv1.ConditionReconciling, appv1.ReasonProgressing, "0 of 2")
	f.setCondition(appv1.ConditionReconciling, appv1.ReasonProgressing, "1 of 2")
	f.setCondition(appv1.ConditionReady, "Available", "2 of 2")
	f.expectUndated(protocol.SeverityNormal, appv1.ReasonProgressing, "0 of 2")
	f.expectUndated(protocol.SeverityNormal, "Available", "2 of 2")
}

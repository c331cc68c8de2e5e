package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The conditions of an App, as kstatus reads them. Exactly one is True.
const (
	// ConditionReady means that every replica runs the present spec and is available.
	ConditionReady = "Ready"
	// ConditionReconciling means that waiting may be enough.
	ConditionReconciling = "Reconciling"
	// ConditionStalled means that somebody has to act on the message.
	ConditionStalled = "Stalled"
)

// ReasonProgressing is the one reason for not being ready that is no cause for concern.
const ReasonProgressing = "Progressing"

// AppStatus is written by the operator alone.
type AppStatus struct {
	// ObservedGeneration is the spec that the rest describes, or -1 before the
	// operator has seen any.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions are Ready, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Replicas counts the pods that exist, those of an older spec included.
	// +optional
	Replicas int32 `json:"replicas"`
	// AvailableReplicas counts the pods that serve.
	// +optional
	AvailableReplicas int32 `json:"availableReplicas"`
	// Selector finds the App's pods, for autoscalers.
	// +optional
	Selector string `json:"selector,omitempty"`
	// URL is set while the App has an Ingress.
	// +optional
	URL string `json:"url,omitempty"`
}

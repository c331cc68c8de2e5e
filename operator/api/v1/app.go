package v1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AppLabel carries an App's name on its Deployment, pods, Service and Ingress.
const AppLabel = "tunnel.appbahn.eu/app"

// DefaultPort is where the Service of an App that names no port leads.
const DefaultPort = 8080

// App runs one container image as a Deployment and a Service of the same name.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.selector
// +kubebuilder:resource:categories=all
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Replicas",type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name="Available",type=integer,JSONPath=`.status.availableReplicas`
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.status.url`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=`.spec.image`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",message="an App's name is also its Service's: at most 63 lower-case letters, digits and hyphens, starting with a letter and not ending in a hyphen"
type App struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec AppSpec `json:"spec"`
	// Status starts at generation -1, since tools take an App with no status for ready.
	// +kubebuilder:default={observedGeneration:-1}
	// +optional
	Status AppStatus `json:"status,omitzero"`
}

// AppSpec is what should run.
type AppSpec struct {
	// Image is a container image reference, such as nginx:1.29.
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^[!-~]+$`
	Image string `json:"image"`

	// Replicas is the number of pods. At 0 the App is stopped and keeps its address.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`

	// CPU is each pod's request and limit, such as 250m, "0.5" or 2.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=24
	// +kubebuilder:validation:XValidation:rule="string(self).matches('^[0-9]*[.]?[0-9]+m?$') && quantity(string(self)).compareTo(quantity('1m')) >= 0 && quantity(string(self)).compareTo(quantity('100k')) <= 0",message="must be between 1m and 100000 cores, written like 250m or 2"
	// +optional
	CPU *resource.Quantity `json:"cpu,omitempty"`

	// Memory is each pod's request and limit, such as 256Mi or 2Gi.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=24
	// +kubebuilder:validation:XValidation:rule="string(self).matches('^[0-9]*[.]?[0-9]+([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$') && quantity(string(self)).compareTo(quantity('1M')) >= 0 && quantity(string(self)).compareTo(quantity('1Pi')) <= 0",message="must be between 1M and 1Pi, written like 256Mi or 2Gi"
	// +optional
	Memory *resource.Quantity `json:"memory,omitempty"`

	// Env is the container's environment, in the form that a pod's has.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=1000
	// +optional
	Env []EnvVar `json:"env,omitempty"`

	// Port is the TCP port of the container and the Service. A pod is ready once
	// it accepts connections there. With none, a pod is ready once it runs, and
	// the Service uses 8080.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	// +optional
	Port int32 `json:"port,omitempty"`

	// Expose adds an Ingress for name.namespace.baseDomain, once the cluster's
	// admin config has a base domain.
	// +optional
	Expose bool `json:"expose,omitempty"`
}

// EnvVar has a literal value, or one from the App's namespace.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.value) && has(self.valueFrom))",message="give value or valueFrom, not both"
type EnvVar struct {
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[-_a-zA-Z][-._a-zA-Z0-9]*$`
	Name string `json:"name"`
	// +optional
	Value string `json:"value,omitempty"`
	// +optional
	ValueFrom *EnvVarSource `json:"valueFrom,omitempty"`
}

// EnvVarSource is read when a pod starts, so a later change needs new pods.
//
// +kubebuilder:validation:XValidation:rule="has(self.secretKeyRef) != has(self.configMapKeyRef)",message="give exactly one of secretKeyRef and configMapKeyRef"
type EnvVarSource struct {
	// +optional
	SecretKeyRef *KeyRef `json:"secretKeyRef,omitempty"`
	// +optional
	ConfigMapKeyRef *KeyRef `json:"configMapKeyRef,omitempty"`
}

// KeyRef names one entry of a Secret or a ConfigMap.
type KeyRef struct {
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$`
	Key string `json:"key"`
}

// AppList is what listing Apps returns.
//
// +kubebuilder:object:root=true
type AppList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []App `json:"items"`
}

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

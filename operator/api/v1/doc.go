// Package v1 holds the App, the custom resource that the operator ships. It
// depends on apimachinery alone, so that any client can import it cheaply.
//
// +kubebuilder:object:generate=true
// +groupName=tunnel.appbahn.eu
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the apiVersion of an App's manifest.
var GroupVersion = schema.GroupVersion{Group: "tunnel.appbahn.eu", Version: "v1"}

// Kind is the kind of an App's manifest.
const Kind = "App"

// AddToScheme lets clients built on scheme read and write Apps.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &App{}, &AppList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

package clustertest

import (
	"encoding/json"
	"fmt"
)

// WidgetCRD returns the manifest of a kind Widget in group, served as v1 and
// v1beta1, with any content and a status subresource.
func WidgetCRD(group, scope string) json.RawMessage {
	const version = `{"name": %q, "served": true, "storage": %t, "subresources": {"status": {}},
		"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}`
	return fmt.Appendf(nil, `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": {"name": "widgets.%s"},
		"spec": {"group": %[1]q, "scope": %q, "names": {"kind": "Widget", "plural": "widgets"}, "versions": [%s, %s]}}`,
		group, scope, fmt.Sprintf(version, "v1", true), fmt.Sprintf(version, "v1beta1", false))
}

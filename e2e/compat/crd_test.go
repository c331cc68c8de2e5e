package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/appbahn/tunnel/e2e/harness/checkout"
)

func listCRD(t *testing.T, manifest string) []string {
	t.Helper()
	var crd apiextensions.CustomResourceDefinition
	require.NoError(t, yaml.Unmarshal([]byte(manifest), &crd))
	lines := []string{fmt.Sprint(crd.Name, " is ", crd.Spec.Scope, " ", crd.Spec.Names.Kind)}
	for _, shortName := range crd.Spec.Names.ShortNames {
		lines = append(lines, crd.Name+" is also "+shortName)
	}
	for _, version := range crd.Spec.Versions {
		if !version.Served {
			continue
		}
		if offered := version.Subresources; offered != nil && offered.Status != nil {
			lines = append(lines, version.Name+" has /status")
		}
		if offered := version.Subresources; offered != nil && offered.Scale != nil {
			lines = append(lines, version.Name+" has /scale")
		}
		lines = append(lines, listField(t, version.Name, *version.Schema.OpenAPIV3Schema)...)
	}
	return lines
}

// listField puts all of a field's rules in its line, since a new or tighter
// one refuses manifests that worked.
func listField(t *testing.T, name string, field apiextensions.JSONSchemaProps) (lines []string) {
	t.Helper()
	for child, schema := range field.Properties {
		lines = append(lines, listField(t, name+"."+child, schema)...)
	}
	if field.Items != nil {
		lines = append(lines, listField(t, name+"[]", *field.Items.Schema)...)
	}
	if others := field.AdditionalProperties; others != nil && others.Schema != nil {
		lines = append(lines, listField(t, name+".*", *others.Schema)...)
	}
	field.Description, field.Properties, field.Items, field.AdditionalProperties = "", nil, nil, nil
	for i := range field.XValidations {
		field.XValidations[i].Message = ""
	}
	rules, err := json.Marshal(field)
	require.NoError(t, err)
	return append(lines, name+" "+string(rules))
}

func TestTheCRDKeepsItsBaseline(t *testing.T) {
	t.Parallel()
	manifest, err := os.ReadFile(filepath.Join("../..", checkout.AppCRD))
	require.NoError(t, err)
	requireBaseline(t, "crd.txt", listCRD(t, string(manifest)))
}

const sampleCRD = `
metadata: {name: apps.example}
spec:
  scope: Namespaced
  names: {kind: App}
  versions:
    - name: v1
      served: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          required: [image]
          properties:
            image: {type: string, description: What runs.}
            ports: {type: array, items: {type: integer, maximum: 65535}}
`

func TestTheCRDCheckTellsABreakFromAnAddition(t *testing.T) {
	t.Parallel()
	requireVerdicts(t, sampleCRD, func(manifest string) []string { return listCRD(t, manifest) }, map[edit]string{
		{"Namespaced", "Cluster"}:         "is Namespaced App",
		{"served: true", "served: false"}: "v1.image",
		{"{status: {}}", "{}"}:            "v1 has /status",
		{"ports:", "port:"}:               "v1.ports",
		{"65535", "1023"}:                 "v1.ports[]",
		{"[image]", "[image, ports]"}:     `"required":["image"]`,
		{"What runs.", "The image."}:      "",
		{"properties:", "properties:\n            zone: {type: string}"}: "",
	})
}

package manifest_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol"
)

const policy = `platformAdminGroups: [platform]
environments:
- namespace: shop
  allowedUserSubjects: [dev@shop.example]
  allowedOidcGroups: [shop]
  limits: {resources: 0, replicas: 10, cpuMillicores: 500m, memoryMb: 2Gi}
`

func requireAllSet(t *testing.T, content any) {
	t.Helper()
	for field, value := range reflect.ValueOf(content).Fields() {
		require.False(t, value.IsZero(), "the reader does not know the field %s", field.Name)
	}
}

func TestSnapshotsHaveEveryFieldAndReadBackFromTheAPIsForm(t *testing.T) {
	t.Parallel()
	config, err := manifest.ParseAdminConfig(yamlFile("baseDomain: apps.example\ningressClassName: nginx"))
	require.NoError(t, err)
	rules, err := manifest.ParseQuotaRBAC(yamlFile(policy))
	require.NoError(t, err)
	for _, content := range []any{config, rules, rules.Environments[0], rules.Environments[0].Limits} {
		requireAllSet(t, content)
	}

	stored, err := json.Marshal(protocol.Snapshot[protocol.QuotaRBAC]{Revision: 7, Snapshot: rules})
	require.NoError(t, err)
	again, err := manifest.ParseQuotaRBAC(yamlFile(string(stored)))
	require.NoError(t, err)
	require.Equal(t, rules, again)
}

func withLimits(limits string) manifest.File {
	return yamlFile("environments:\n- namespace: shop\n  limits: {" + limits + "}")
}

func TestLimitsTakeQuantities(t *testing.T) {
	t.Parallel()
	for limits, want := range map[string]string{
		"cpuMillicores: 500, memoryMb: 512":  `{"cpuMillicores":500,"memoryMb":512}`,
		"cpuMillicores: 500m, memoryMb: 2Gi": `{"cpuMillicores":500,"memoryMb":2048}`,
		"cpu: 2, memory: 1.5Gi":              `{"cpuMillicores":2000,"memoryMb":1536}`,
		"cpu: 0.25, memory: 1G":              `{"cpuMillicores":250,"memoryMb":953}`,
		"cpu: '250m', replicas: '3'":         `{"cpuMillicores":250,"replicas":3}`,
		"resources: 0":                       `{"resources":0}`,
	} {
		rules, err := manifest.ParseQuotaRBAC(withLimits(limits))
		require.NoError(t, err, limits)
		got, err := json.Marshal(rules.Environments[0].Limits)
		require.NoError(t, err)
		require.JSONEq(t, want, string(got), limits)
	}
}

func TestALimitThatCouldMeanTwoThingsIsRefused(t *testing.T) {
	t.Parallel()
	for limits, want := range map[string]string{
		"cpuMillicores: 1.5":         "cpuMillicores must be whole millicores",
		"memory: 512":                "memory must be a quantity such as 512Mi or 2Gi, not 512",
		"memoryMb: 500m":             `not "500m"`,
		"memory: 2GB":                `not "2GB"`,
		"memory: 1e999999999":        "memory must be",
		"replicas: ":                 "leave it out for no limit",
		"replicas: -1":               "leave it out for no limit",
		"replicas: [1]":              "replicas must be a whole number",
		"cpu: 1, cpuMillicores: 100": "cpuMillicores sets a limit that another field here has set",
		"Replicas: 1":                `unknown field "Replicas"; the fields here are cpu, cpuMillicores, memory, memoryMb, replicas, resources`,
	} {
		_, err := manifest.ParseQuotaRBAC(withLimits(limits))
		require.ErrorContains(t, err, "app.yaml:3: ", limits)
		require.ErrorContains(t, err, want, limits)
	}
}

func TestABrokenSnapshotIsRefused(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"":                                  "the file is empty",
		"{}\n---\n{}":                       "app.yaml:3: expected one document",
		"environment: []":                   `app.yaml:1: unknown field "environment"`,
		"platformAdminGroups: admins":       "platformAdminGroups must be a list",
		"platformAdminGroups: [no]":         "put it in quotes",
		"snapshot: {}\nenvironments: []":    `app.yaml:2: unknown field "environments"`,
		"environments: [{namespace: Shop}]": `environments[0]: namespace "Shop" is not a DNS label`,
	} {
		_, err := manifest.ParseQuotaRBAC(yamlFile(text))
		require.ErrorContains(t, err, want, text)
	}
}

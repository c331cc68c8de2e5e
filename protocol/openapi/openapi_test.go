package openapi_test

import (
	"io/fs"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
	"github.com/appbahn/tunnel/protocol/openapi"
)

func load(t *testing.T, name string) *openapi3.T {
	t.Helper()
	loader := openapi3.NewLoader()
	loader.ReadFromURIFunc = func(_ *openapi3.Loader, location *url.URL) ([]byte, error) {
		return fs.ReadFile(openapi.Files(), location.Path)
	}
	document, err := loader.LoadFromFile(name)
	require.NoError(t, err)
	return document
}

func TestTheFilesAreValidAndExplainEverything(t *testing.T) {
	t.Parallel()
	for name, basePath := range map[string]string{openapi.Tunnel: protocol.BasePath, openapi.Admin: admin.BasePath} {
		document := load(t, name)
		require.NoError(t, document.Validate(t.Context()), name)
		require.Equal(t, basePath, document.Servers[0].URL)
		for route, item := range document.Paths.Map() {
			for method, operation := range item.Operations() {
				require.NotEmpty(t, operation.Summary, "%s %s", method, route)
				for _, parameter := range operation.Parameters {
					require.NotEmpty(t, parameter.Value.Description, "%s %s %s", method, route, parameter.Value.Name)
				}
			}
		}
		for schemaName, schema := range document.Components.Schemas {
			require.NotEmpty(t, schema.Value.Description, schemaName)
			for field, property := range schema.Value.Properties {
				require.NotEmpty(t, property.Value.Description, "%s.%s", schemaName, field)
			}
		}
	}
}

func TestTheStreamsParametersAreThoseOfStreamQuery(t *testing.T) {
	t.Parallel()
	documented := url.Values{}
	for _, parameter := range load(t, openapi.Tunnel).Paths.Value(protocol.PathCommands).Get.Parameters {
		documented.Set(parameter.Value.Name, "7")
	}
	documented.Set("mode", "poll")
	query, err := protocol.ParseStreamQuery(documented)
	require.NoError(t, err)
	require.Equal(t, documented, query.Values())
	for field, value := range reflect.ValueOf(query).Fields() {
		require.False(t, value.IsZero(), "%s has no documented parameter", field.Name)
	}
}

func TestTheTablesNameEveryFrameCommandAndEvent(t *testing.T) {
	t.Parallel()
	schemas := load(t, openapi.Tunnel).Components.Schemas
	constants := readDeclarations(t).constants
	for table, group := range map[string]string{"Frames": "Frame", "CommandPayloads": "CommandType", "Events": "EventType"} {
		require.ElementsMatch(t, constants[group], slices.Collect(maps.Keys(schemas[table].Value.Properties)), table)
	}
	for name, event := range schemas["Events"].Value.Properties {
		require.Subset(t, event.Value.Example, map[string]string{"type": name})
	}
}

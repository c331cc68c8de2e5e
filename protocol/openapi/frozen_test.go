package openapi_test

import (
	"encoding/json"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/internal/wire"
	"github.com/appbahn/tunnel/protocol/openapi"
)

func frozenWire(t *testing.T, version int) wire.Frozen {
	t.Helper()
	frozen, err := wire.Read("../testdata/wire", version)
	require.NoError(t, err, "only make bump-protocol may change the version")
	require.NotEmpty(t, frozen.Samples)
	return frozen
}

func currentWire(t *testing.T) wire.Frozen {
	t.Helper()
	text, err := fs.ReadFile(openapi.Files(), openapi.Tunnel)
	require.NoError(t, err)
	current, err := wire.Describe(text)
	require.NoError(t, err)
	return current
}

// throughGo decodes a sample into its Go type, and encodes that again.
func throughGo(t *testing.T, name string, sample []byte) string {
	t.Helper()
	goType, ok := tunnelMessages()[name]
	require.True(t, ok, "the message %s has no Go type", name)
	value := reflect.New(goType).Interface()
	require.NoError(t, json.Unmarshal(sample, value), name)
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func TestNothingOnTheWireChangesWithoutABump(t *testing.T) {
	t.Parallel()
	frozen := frozenWire(t, protocol.Version)
	require.NoError(t, frozen.Check(currentWire(t)))
	for name, sample := range frozen.Samples {
		require.JSONEq(t, string(sample), throughGo(t, name, sample), name)
	}
}

func TestTheSamplesOfEverySupportedVersionStillDecode(t *testing.T) {
	t.Parallel()
	for version := protocol.MinVersion; version <= protocol.Version; version++ {
		for name, sample := range frozenWire(t, version).Samples {
			require.NotEqual(t, throughGo(t, name, []byte("{}")), throughGo(t, name, sample), "%s of version %d", name, version)
		}
	}
}

func TestEveryMessageHasAnExampleToFreeze(t *testing.T) {
	t.Parallel()
	samples := currentWire(t).Samples
	require.ElementsMatch(t, slices.Collect(maps.Keys(tunnelMessages())), slices.Collect(maps.Keys(samples)))
	for name, sample := range samples {
		require.JSONEq(t, string(sample), throughGo(t, name, sample), name)
	}
}

package manifest_test

import (
	"encoding/json"
	"errors"
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"pgregory.net/rapid"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
)

// TestMain fixes the seed before the flags are parsed, so that -rapid.seed overrides it.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000")); err != nil {
		panic(err)
	}
	m.Run()
}

// requireAsKubectl compares with the library that kubectl reads YAML with.
func requireAsKubectl(t require.TestingT, text string) {
	var want json.RawMessage
	require.NoError(t, utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096).Decode(&want), text)
	got, err := manifest.ParseOpaque(yamlFile(text))
	require.NoError(t, err, text)
	require.JSONEq(t, string(want), string(got), text)
}

// values are ways to write a value in which YAML readers differ.
var values = []string{
	"yes", "No", "on", "OFF", "y", "n", "oN", "True", "~", "null", "", `"yes"`, "'012'",
	"0644", "0o644", "0x1F", "0b101", "-0b11", "089", "1_000", "+12", "-0", "1e3", "1.10", "1.", ".5", "1e999",
	"12:30", "1.2.3", "2024-01-02", "2024-01-02T03:04:05Z", "500m", "=", "-.", "_1",
	"!!str 12", "!!int '12'", "!!float 1", "!!bool yes", "!!binary aGk=", "|\n  yes\n", ">-\n  a\n  b\n",
	"{on: a, 80: b, 1.5: c}",
	"{base: &b {p: 1, q: 2}, same: *b, more: {<<: *b, q: 3}, late: {q: 3, <<: *b}, both: {<<: [*b, {p: 9, r: 4}]}}",
	`{"<<": a}`,
	`{y: a, "y": b, 0x10: c, 1e3: d}`, "9223372036854775807", "! 12", "[cat, -]", "{a:}", "[?a]", "!!timestamp 2024-01-02", "!!set {a, b}",
}

func TestValuesReadAsInKubectl(t *testing.T) {
	t.Parallel()
	for _, scalar := range values {
		requireAsKubectl(t, "value: "+scalar)
	}
}

func TestAnythingLikeANumberReadsAsInKubectl(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		requireAsKubectl(t, "value: "+rapid.StringMatching(`[-+]?[0-9][0-9_.exo+-]{0,6}`).Draw(t, "scalar"))
	})
}

func TestLargeIntegersKeepEveryDigit(t *testing.T) {
	t.Parallel()
	const want = `{"a":9007199254740993,"b":-9223372036854775808,"c":123456789012345678901234567890}`
	for _, text := range []string{want, "a: 9007199254740993\nb: -9223372036854775808\nc: 123456789012345678901234567890"} {
		got, err := manifest.ParseOpaque(yamlFile(text))
		require.NoError(t, err)
		require.Equal(t, want, string(got))
	}
}

func TestLargeIntegersKeepEveryDigitThroughAliasesAndMerges(t *testing.T) {
	t.Parallel()
	const big = "123456789012345678901234567890"
	got, err := manifest.ParseOpaque(yamlFile("a: &a {n1: &n " + big + "}\nb: [*n]\nc: {<<: *a}\nd: {n1: " + big + ", <<: {n1: 1}}"))
	require.NoError(t, err)
	require.Equal(t, `{"a":{"n1":`+big+`},"b":[`+big+`],"c":{"n1":`+big+`},"d":{"n1":1}}`, string(got))
}

func TestToYAMLKeepsOrderAndDigits(t *testing.T) {
	t.Parallel()
	text, err := manifest.ToYAML([]byte(`{"z":9007199254740993,"a":["no","1.0","",null,true,{}],"text":"x\ny\n","on":"a: b"}`))
	require.NoError(t, err)
	require.Equal(t, `z: 9007199254740993
a:
- "no"
- "1.0"
- ""
- null
- true
- {}
text: |
  x
  y
"on": 'a: b'
`, string(text))
}

func TestToYAMLReadsBackTheSame(t *testing.T) {
	t.Parallel()
	tricky := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.RuneFrom([]rune("yno01.e<:#-' \"\\\n\r\t\u0085\u2028\ufeff🌍"))))
	rapid.Check(t, func(t *rapid.T) {
		want, err := json.Marshal(map[string]string{"k" + tricky.Draw(t, "key"): tricky.Draw(t, "value")})
		require.NoError(t, err)
		text, err := manifest.ToYAML(want)
		require.NoError(t, err)
		got, err := manifest.ParseOpaque(manifest.File{Name: "out.yaml", Data: text})
		require.NoError(t, err)
		require.JSONEq(t, string(want), string(got))
		requireAsKubectl(t, string(text))
	})
}

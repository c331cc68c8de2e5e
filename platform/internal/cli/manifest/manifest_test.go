package manifest_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
)

const twoObjects = `# Two objects.
apiVersion: v1
kind: ConfigMap
metadata:
  name: one
data:
  text: |
    Grüße 🌍
    <b>&</b>
---
apiVersion: v1
kind: ConfigMap
metadata: {name: two}
`

const (
	one = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"one"},"data":{"text":"Grüße 🌍\n<b>&</b>\n"}}`
	two = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"two"}}`
	// header is three lines that make any further fields a manifest.
	header = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: one}\n"
)

func yamlFile(text string) manifest.File { return manifest.File{Name: "app.yaml", Data: []byte(text)} }

func parseAll(t *testing.T, text, namespace string) []string {
	t.Helper()
	objects, err := manifest.Parse(yamlFile(text), namespace)
	require.NoError(t, err)
	var encoded []string
	for _, object := range objects {
		encoded = append(encoded, string(object.JSON))
	}
	return encoded
}

func asUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func asUTF32(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, r := range text {
		data = order.AppendUint32(data, uint32(r))
	}
	return string(data)
}

func savedForms() map[string]string {
	windows := strings.ReplaceAll(twoObjects, "\n", "\r\n")
	untyped := strings.NewReplacer(`"apiVersion":"v1","kind":"ConfigMap",`, "")
	return map[string]string{
		"clean":                 twoObjects,
		"CRLF":                  windows,
		"CR":                    strings.ReplaceAll(twoObjects, "\n", "\r"),
		"BOM":                   "\ufeff" + windows,
		"files joined by cat":   "\ufeff" + strings.Replace(twoObjects, "---\n", "\ufeff---\n", 1),
		"files joined by copy":  windows + "\x1a",
		"no final line end":     strings.TrimSuffix(twoObjects, "\n"),
		"UTF-16LE":              asUTF16(binary.LittleEndian, "\ufeff"+windows),
		"UTF-16BE":              asUTF16(binary.BigEndian, "\ufeff"+windows),
		"UTF-16LE without BOM":  asUTF16(binary.LittleEndian, windows),
		"UTF-16BE without BOM":  asUTF16(binary.BigEndian, windows),
		"UTF-32LE":              asUTF32(binary.LittleEndian, "\ufeff"+windows),
		"UTF-32BE without BOM":  asUTF32(binary.BigEndian, windows),
		"empty documents":       "---\n---\n# Source: chart/empty.yaml\n---\n" + twoObjects + "--- # end\nnull\n...\n",
		"directive":             "%YAML 1.1\n---\n" + twoObjects,
		"tabs after colons":     strings.ReplaceAll(twoObjects, "kind: ", "kind:\t"),
		"JSON stream":           one + "\n" + two,
		"JSON without a gap":    one + two,
		"JSON array":            "[\n\t" + one + ",\n\t" + two + "\n]",
		"JSON documents":        one + "\n---\n" + two,
		"JSON escapes":          strings.NewReplacer("🌍", `\ud83c\udf0d`, "/", `\/`).Replace(one) + two,
		"JSON in UTF-16":        asUTF16(binary.LittleEndian, "\ufeff"+one+"\r\n"+two),
		"List":                  "apiVersion: v1\nkind: List\nitems:\n- " + one + "\n- " + two,
		"List within a List":    `{"kind":"List","items":[` + one + `,{"kind":"List","items":[` + two + `]},{"kind":"List"}]}`,
		"typed list":            `{"apiVersion":"v1","kind":"ConfigMapList","metadata":{},"items":[` + one + "," + two + `]}`,
		"typed list, bare item": `{"apiVersion":"v1","kind":"ConfigMapList","items":[` + one + "," + untyped.Replace(two) + `]}`,
	}
}

func TestEveryWayOfSavingGivesTheSameObjects(t *testing.T) {
	t.Parallel()
	for name, text := range savedForms() {
		t.Run(name, func(t *testing.T) {
			objects := parseAll(t, text, "")
			require.Len(t, objects, 2)
			require.Equal(t, one, objects[0])
			require.JSONEq(t, two, objects[1])
		})
	}
}

func TestANamedKindThatEndsInListIsOneObject(t *testing.T) {
	t.Parallel()
	const allowList = `{"apiVersion":"acme.example/v1","kind":"AllowList","metadata":{"name":"a"},"items":["x"]}`
	require.Equal(t, []string{allowList}, parseAll(t, allowList, ""))
}

func TestNamespaceGoesToObjectsThatLackOne(t *testing.T) {
	t.Parallel()
	const text = `
- {apiVersion: v1, kind: ConfigMap, metadata: &shared {name: a}}
- {apiVersion: v1, kind: Namespace, metadata: *shared}
- {apiVersion: v1, kind: Secret, metadata: {name: a, namespace: shop}}`
	require.Equal(t, []string{
		`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a","namespace":"shop"}}`,
		`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"a"}}`,
		`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a","namespace":"shop"}}`,
	}, parseAll(t, text, "shop"))

	_, err := manifest.Parse(yamlFile(text), "other")
	require.EqualError(t, err, `app.yaml:4: the namespace is "shop" here, but "other" on the command line`)
}

func aliasBomb() string {
	text := header + "a0: &a0 [lots, of, text, in, here]\n"
	for i := 1; i < 20; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	return text
}

type brokenFile struct{ text, want string }

func brokenFiles() map[string]brokenFile {
	return map[string]brokenFile{
		"duplicate key":                {header + "data:\n  a: x\n  a: z\n", `app.yaml:6: the key "a" is already set on line 5`},
		"missing separator":            {header + header, `app.yaml:4: the key "apiVersion" is already set on line 1; is a --- missing`},
		"duplicate key in JSON":        {"{\n\"kind\": \"A\",\n\"kind\": \"B\"}", `app.yaml:3: the key "kind" is already set on line 2`},
		"tab":                          {header + "data:\n\ta: b\n", "app.yaml:5: this line is indented with a tab"},
		"tab after a value":            {header + "data:\n  a: b\n\tc: d\n", "app.yaml:6: this line is indented with a tab"},
		"no-break space":               {header + "data:\n\u00a0\u00a0a: b\n", "app.yaml:5: this line is indented with no-break spaces"},
		"no-break space after a colon": {header + "a:\u00a0b\nc: d\n", "app.yaml:4: a no-break space follows the colon"},
		"bad indentation":              {header + "data:\n    a: b\n  c: d\n", "app.yaml:6: "},
		"missing colon":                {header + "data\nmore: x\n", "app.yaml:4: "},
		"open quote":                   {header + "a: \"b\nc: d\n\n", "app.yaml:4: "},
		"in a later document":          {header + "---\n" + header + "a: b: c\n", "app.yaml:8: "},
		"with CRLF and UTF-16":         {asUTF16(binary.LittleEndian, "\ufeffa: b\r\nc: d: e\r\n"), "app.yaml:2: "},
		"Windows-1252":                 {header + "a: Gr\xfc\xdfe\n", "app.yaml:4: this is not valid UTF-8"},
		"half a UTF-16 unit":           {asUTF16(binary.LittleEndian, header) + "a", "app.yaml:4: this is not valid UTF-8 or UTF-16"},
		"control character":            {header + "a: \x1b[0m\n", "app.yaml:4: YAML does not allow the control character U+001B"},
		"no kind":                      {header + "---\n\napiVersion: v1\nmetadata: {name: a}\n", "app.yaml:6: kind is missing"},
		"no name":                      {"apiVersion: v1\nkind: A\nmetadata: {generateName: a}", "app.yaml:1: metadata.name is missing"},
		"number as a name":             {"apiVersion: v1\nkind: A\nmetadata:\n  name: 2024", "app.yaml:4: metadata.name must be a string, but reads as a number (2024)"},
		"boolean as a namespace":       {"apiVersion: v1\nkind: A\nmetadata:\n  name: a\n  namespace: no", "app.yaml:5: metadata.namespace must be a string"},
		"broken item":                  {"kind: List\nitems:\n- " + two + "\n- kind: A\n", "app.yaml:4: apiVersion is missing"},
		"plain text":                   {"\nhello\n", "app.yaml:2: expected an object with apiVersion, kind and metadata, found a string"},
		"template":                     {header + "a: {{ .Values.a }}\n", "app.yaml:4: a key must be a string, not a map; is this a template"},
		"kustomization":                {"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n", "app.yaml:1: a Kustomization is not a manifest"},
		"unknown anchor":               {header + "a: *b\n", "app.yaml:4: unknown anchor: put"},
		"alias of itself":              {header + "a: &a [*a]\n", "app.yaml:4: "},
		"alias bomb":                   {aliasBomb(), "aliases add more than 16 MiB"},
		"merge of a string":            {header + "<<: a\n", "app.yaml:4: << merges a map or a list of maps"},
		"deep nesting":                 {header + "a: " + strings.Repeat("[", 300) + strings.Repeat("]", 300), "app.yaml:4: nested more than 197 levels"},
		"infinity":                     {header + "a: .inf\n", "app.yaml:4: JSON has no number .inf"},
		"password as a tag":            {header + "a: !secret\n", "app.yaml:4: unknown tag: put"},
	}
}

func TestABrokenFileIsNamedWithItsLine(t *testing.T) {
	t.Parallel()
	for name, broken := range brokenFiles() {
		t.Run(name, func(t *testing.T) {
			objects, err := manifest.Parse(yamlFile(broken.text), "")
			require.ErrorContains(t, err, broken.want)
			require.Empty(t, objects)
		})
	}
}

func TestBrokenJSONIsNamedWithItsLine(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"{\n\"a\": 1,\n}":            "app.json:3: invalid JSON",
		two + "\n{\n\"a\" 1}":        "app.json:3: invalid JSON",
		two + "\n\n// a comment":     "app.json:3: invalid JSON",
		"[\n" + two + ",\n{\"a\":\n": "app.json:3: the JSON ends before its brackets close",
	} {
		_, err := manifest.Parse(manifest.File{Name: "app.json", Data: []byte(text)}, "")
		require.ErrorContains(t, err, want)
	}
}

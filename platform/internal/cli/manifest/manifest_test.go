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
	one = `{"apiVersion":"v1","data":{"text":"Grüße 🌍\n<b>&</b>\n"},"kind":"ConfigMap","metadata":{"name":"one"}}`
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
		"empty documents":       "---\n---\n# Source: chart/empty.yaml\n---\n" + twoObjects + "--- # end\nnull\n...\n",
		"directive":             "%YAML 1.1\n---\n" + twoObjects,
		"tabs after colons":     strings.ReplaceAll(twoObjects, "kind: ", "kind:\t"),
		"... as a separator":    strings.Replace(twoObjects, "---", "...", 1),
		"stray tabs":            strings.ReplaceAll(twoObjects, "\nkind:", "\n\t\n\t# A comment.\nkind:"),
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
	const allowList = `{"apiVersion":"acme.example/v1","items":["x"],"kind":"AllowList","metadata":{"name":"a"}}`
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

func nested(depth int, content string) string {
	return strings.Repeat("[", depth) + content + strings.Repeat("]", depth)
}

func brokenFiles() map[string]brokenFile {
	const notRead = "app.yaml:1: this has NUL bytes, as UTF-32 does, or UTF-16 with no byte order mark: save the file as UTF-8"
	return map[string]brokenFile{
		"duplicate key":                    {header + "data:\n  a: x\n  a: z\n", `app.yaml:6: the key "a" is already set on line 5`},
		"missing separator":                {header + header, `app.yaml:4: the key "apiVersion" is already set on line 1; is a --- missing`},
		"duplicate key in JSON":            {"{\n\"kind\": \"A\",\n\"kind\": \"B\"}", `app.yaml:3: the key "kind" is already set on line 2`},
		"tab":                              {header + "data:\n\ta: b\n", "app.yaml:5: this line is indented with a tab"},
		"tab after a value":                {header + "data:\n  a: b\n\tc: d\n", "app.yaml:6: this line is indented with a tab"},
		"no-break space":                   {header + "data:\n\u00a0\u00a0a: b\n", "app.yaml:5: this line is indented with no-break spaces"},
		"no-break space after a colon":     {header + "a:\u00a0b\nc: d\n", "app.yaml:4: a no-break space follows the colon"},
		"no-break space on the first line": {"a:\u00a0b\nc: d\n", "app.yaml:1: a no-break space follows the colon"},
		"bad indentation":                  {header + "data:\n    a: b\n  c: d\n", "app.yaml:6: "},
		"missing colon":                    {header + "data\nmore: x\n", "app.yaml:4: "},
		"open quote":                       {header + "a: \"b\nc: d\n\n", "app.yaml:4: "},
		"in a later document":              {header + "---\n" + header + "a: b: c\n", "app.yaml:8: "},
		"with CRLF and UTF-16":             {asUTF16(binary.LittleEndian, "\ufeffa: b\r\nc: d: e\r\n"), "app.yaml:2: "},
		"Windows-1252":                     {header + "a: Gr\xfc\xdfe\n", "app.yaml:4: this is not valid UTF-8"},
		"half a UTF-16 unit":               {asUTF16(binary.LittleEndian, "\ufeff"+header) + "a", "app.yaml:4: this is not valid UTF-8 or UTF-16"},
		"half a UTF-16 pair":               {asUTF16(binary.LittleEndian, "\ufeff"+header+"a: ") + "\x3c\xd8b\x00", "app.yaml:4: this is not valid UTF-8 or UTF-16"},
		"Windows-1252 after a BOM":         {"\ufeff" + header + "a: \xfc\n", "app.yaml:4: this is not valid UTF-8"},
		"UTF-16LE without BOM":             {asUTF16(binary.LittleEndian, twoObjects), notRead},
		"UTF-16BE without BOM":             {asUTF16(binary.BigEndian, twoObjects), notRead},
		"UTF-32LE":                         {asUTF32(binary.LittleEndian, "\ufeff"+twoObjects), notRead},
		"UTF-32BE without BOM":             {asUTF32(binary.BigEndian, twoObjects), notRead},
		"content after ---":                {header + "--- " + two, "app.yaml:4: only a comment may follow ---"},
		"open quote on the first line":     {"a: \"b\nc: d\n", "app.yaml:1: found unexpected end of stream"},
		"missing dash":                     {header + "a:\n  - b\n  c: d\n", "app.yaml:6: did not find expected '-' indicator, in what starts on line 5"},
		"less indented than the first":     {"  a: b\n  c: d\ne: f\n", "app.yaml:3: the document has ended before this"},
		"after empty documents":            {"---\n---\n\n--- # c\n---\n---\n" + header + "a: b: c\n", "app.yaml:10: "},
		"after a directive":                {"%YAML 1.1\n---\n" + header + "a: b: c\n", "app.yaml:6: "},
		"later in a JSON stream":           {two + "\n\n" + two + "\n{\n\"kind\": 1, \"apiVersion\": \"v1\"}", "app.yaml:5: kind must be a string"},
		"later duplicate key":              {header + "---\n" + header + "kind: A\n", `app.yaml:8: the key "kind" is already set on line 6`},
		"two words for true":               {header + "on: a\nyes: b\n", `app.yaml:5: the key "true" is already set on line 4`},
		"merged field":                     {"x: &x\n  name: 1\napiVersion: v1\nkind: A\nmetadata: {<<: *x}", "app.yaml:2: metadata.name must be a string"},
		"alias past ---":                   {header + "a: &a b\n---\n" + header + "a: *a\n", "app.yaml:9: unknown anchor"},
		"aliases of a long string":         {header + "a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 300) + "]", "app.yaml:5: aliases add more than 16 MiB"},
		"nesting through aliases":          {header + "a: &a " + nested(150, "") + "\nb: " + nested(150, "*a"), "nested more than 197 levels"},
		"binary that is no text":           {header + "a: !!binary /w==\n", "app.yaml:4: a !!binary value must be the base64 of UTF-8"},
		"control character":                {header + "a: \x1b[0m\n", "app.yaml:4: YAML does not allow the control character U+001B"},
		"no kind":                          {header + "---\n\napiVersion: v1\nmetadata: {name: a}\n", "app.yaml:6: kind is missing"},
		"no name":                          {"apiVersion: v1\nkind: A\nmetadata: {generateName: a}", "app.yaml:1: metadata.name is missing"},
		"number as a name":                 {"apiVersion: v1\nkind: A\nmetadata:\n  name: 2024", "app.yaml:4: metadata.name must be a string, but reads as a number (2024)"},
		"boolean as a namespace":           {"apiVersion: v1\nkind: A\nmetadata:\n  name: a\n  namespace: no", "app.yaml:5: metadata.namespace must be a string"},
		"broken item":                      {"kind: List\nitems:\n- " + two + "\n- kind: A\n", "app.yaml:4: apiVersion is missing"},
		"plain text":                       {"\nhello\n", "app.yaml:2: expected an object with apiVersion, kind and metadata, found a string"},
		"template":                         {header + "a: {{ .Values.a }}\n", "app.yaml:4: a key must be a string, not a map; is this a template"},
		"kustomization":                    {"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n", "app.yaml:1: a Kustomization is not a manifest"},
		"unknown anchor":                   {header + "a: *b\n", "app.yaml:4: unknown anchor: put"},
		"alias of itself":                  {header + "a: &a [*a]\n", "app.yaml:4: "},
		"alias bomb":                       {aliasBomb(), "aliases add more than 16 MiB"},
		"merge of a string":                {header + "<<: a\n", "app.yaml:4: << merges a map or a list of maps"},
		"deep nesting":                     {header + "a: " + nested(300, ""), "app.yaml:4: nested more than 197 levels"},
		"infinity":                         {header + "a: .inf\n", "app.yaml:4: JSON has no number .inf"},
		"password as a tag":                {header + "a: !secret\n", "app.yaml:4: unknown tag: put"},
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

func TestNestingIsReadUpToTheLimit(t *testing.T) {
	t.Parallel()
	require.Len(t, parseAll(t, header+"a: "+nested(196, "x"), ""), 1)
	_, err := manifest.Parse(yamlFile(header+"a: "+nested(197, "")), "")
	require.ErrorContains(t, err, "nested more than 197 levels")
}

func TestNoErrorShowsASecretsValue(t *testing.T) {
	t.Parallel()
	for _, field := range []string{
		"a: *hunter2", "a: !hunter2", "a: !!int hunter2", "a: !!timestamp hunter2", "a: !!binary hunter2", "a: {{hunter2}}",
		"a: \"hunter2", "a: @hunter2", "a: hunter2\n  a: hunter2", "~: hunter2", "[a]: hunter2", "18446744073709551615: hunter2",
		"<<: hunter2", "a: |\n---hunter2", "a: hunter2\xff",
	} {
		_, err := manifest.Parse(yamlFile("apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  "+field), "")
		require.Error(t, err, field)
		require.NotContains(t, err.Error(), "hunter", field)
	}
}

func TestALongLastLineWithNoLineEndIsKept(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 4096-len("a: "))
	require.Contains(t, parseAll(t, header+"a: "+long, "")[0], long)
}

func TestBrokenJSONIsNamedWithItsLine(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"{\n\"a\": 1,\n}":            "app.json:3: invalid JSON",
		two + "\n{\n\"a\" 1}":        "app.json:3: invalid JSON",
		"{\n/* c */ \"a\": 1}":       "app.json:2: invalid JSON",
		"// a comment\n" + two:       "app.json:1: invalid JSON",
		two + "\n\n// a comment":     "app.json:3: invalid JSON",
		"[\n" + two + ",\n{\"a\":\n": "app.json:3: the JSON ends before its brackets close",
	} {
		_, err := manifest.Parse(manifest.File{Name: "app.json", Data: []byte(text)}, "")
		require.ErrorContains(t, err, want)
	}
	_, err := manifest.Parse(manifest.File{Name: "stdin", Data: []byte(two + "\n{\n\"a\" 1}")}, "")
	require.ErrorContains(t, err, "stdin:3: invalid JSON")
}

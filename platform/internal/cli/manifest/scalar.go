package manifest

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

var (
	decimalInteger = regexp.MustCompile(`^-?[1-9][0-9]*$`)
	decimalFloat   = regexp.MustCompile(`^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$`)
	notFinite      = regexp.MustCompile(`^([-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$`)
)

func readScalar(node *yaml.Node) (value, error) {
	text := value{kind: kindString, text: node.Value}
	tagged := node.Style&yaml.TaggedStyle != 0
	switch {
	case !tagged && node.Tag == tagJSON:
		literal := readPlain(node.Value)
		if literal.kind != kindNull && literal.kind != kindBool {
			literal = value{kind: kindNumber, text: node.Value}
		}
		return literal, nil
	case tagged:
		return readTagged(node)
	case node.Style != 0:
		return text, nil
	case notFinite.MatchString(node.Value):
		return value{}, fmt.Errorf("JSON has no number %s: put it in quotes if it is text", node.Value)
	}
	return readPlain(node.Value), nil
}

func readTagged(node *yaml.Node) (value, error) {
	switch node.Tag {
	case "!!str", "!!timestamp", "!":
		return value{kind: kindString, text: node.Value}, nil
	case "!!binary":
		data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(node.Value), ""))
		if err != nil || !utf8.Valid(data) {
			return value{}, errors.New("a !!binary value must be the base64 of UTF-8 text; for other data, leave the tag out")
		}
		return value{kind: kindString, text: string(data)}, nil
	}
	want, known := map[string]kind{"!!null": kindNull, "!!bool": kindBool, "!!int": kindNumber, "!!float": kindNumber}[node.Tag]
	if !known {
		return value{}, errors.New("unknown tag: put a value that starts with ! in quotes") // It may be a password.
	}
	if plain := readPlain(node.Value); plain.kind == want {
		return plain, nil
	}
	return value{}, fmt.Errorf("the value is not %s, as its tag %s says", want, node.Tag)
}

// readPlain types an unquoted scalar by the YAML 1.1 rules that kubectl follows.
func readPlain(text string) value {
	switch text {
	case "", "~", "null", "Null", "NULL":
		return value{kind: kindNull}
	case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE":
		return value{kind: kindBool, text: "true"}
	case "n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE":
		return value{kind: kindBool, text: "false"}
	}
	if strings.ContainsRune("+-.0123456789", rune(text[0])) {
		if number, ok := readNumber(strings.ReplaceAll(text, "_", "")); ok {
			return value{kind: kindNumber, text: number}
		}
	}
	return value{kind: kindString, text: text}
}

func readNumber(text string) (string, bool) {
	if decimalInteger.MatchString(text) {
		return text, true // keeps every digit, however many
	}
	if integer, err := strconv.ParseInt(text, 0, 64); err == nil {
		return strconv.FormatInt(integer, 10), true
	}
	if integer, err := strconv.ParseUint(text, 0, 64); err == nil {
		return strconv.FormatUint(integer, 10), true
	}
	float, err := strconv.ParseFloat(text, 64)
	if err != nil || !decimalFloat.MatchString(text) {
		return "", false
	}
	encoded, err := json.Marshal(float)
	return string(encoded), err == nil
}

package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

var (
	// jsonString matches a string and, if it is a key, the colon after it.
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"(?:\s*:)?`)
	word       = regexp.MustCompile(`^[A-Za-z/]`)
	keyword    = regexp.MustCompile(`^(?i:y|yes|n|no|on|off|true|false|null)$`)
)

// ToYAML renders JSON as YAML that reads back the same, with the order of the
// fields and every digit kept, which the JSONToYAML of Kubernetes does not do.
// Characters that do not print are written only within double quotes.
//
// It writes with v4 of go-yaml, which wraps long lines as the released CLI does.
func ToYAML(data []byte) ([]byte, error) {
	tree := &yaml.Node{}
	if err := yaml.Unmarshal([]byte(jsonAsYAML(string(data))), tree); err != nil {
		return nil, fmt.Errorf("write YAML: %w", err)
	}
	restyle(tree)
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := errors.Join(encoder.Encode(tree), encoder.Close()); err != nil {
		return nil, fmt.Errorf("write YAML: %w", err)
	}
	return out.Bytes(), nil
}

// restyle takes JSON's brackets off a tree, and the quotes that are not needed.
func restyle(node *yaml.Node) {
	for _, child := range node.Content {
		restyle(child)
	}
	unprintable := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	switch {
	case node.Style != yaml.DoubleQuotedStyle:
		node.Style, node.Tag = 0, ""
	case strings.ContainsFunc(node.Value, unprintable):
	case strings.Contains(node.Value, "\n"):
		if strings.TrimLeft(node.Value, " \n") == node.Value {
			node.Style = yaml.LiteralStyle
		}
	case isPlainString(node.Value):
		node.Style = 0
	}
}

// isPlainString reports whether every YAML reader takes the text for a string
// even without quotes.
func isPlainString(text string) bool { return word.MatchString(text) && !keyword.MatchString(text) }

// jsonAsYAML respells valid JSON, line for line, so that a YAML parser accepts
// it. YAML has no surrogate pairs and no raw control characters, and it needs a
// ? before a key that is long.
func jsonAsYAML(text string) string {
	return jsonString.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(match string) string {
		end := strings.LastIndexByte(match, '"') + 1
		var content string
		_ = json.Unmarshal([]byte(match[:end]), &content) // It is part of valid JSON.
		if colon := match[end:]; colon != "" {
			return "? " + strconv.Quote(content) + colon
		}
		return strconv.Quote(content)
	})
}

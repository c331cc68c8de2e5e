package manifest

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// plainWord is a string that no YAML reader takes for anything else, unless it
// is one of the words for true, false and null.
var plainWord = regexp.MustCompile(`^[A-Za-z/]`)

// ToYAML renders JSON as YAML that reads back the same, with the order of the
// fields and every digit kept. Characters that do not print are written only
// within double quotes.
func ToYAML(data []byte) ([]byte, error) {
	nodes, err := parseJSON(File{Name: "JSON"}, string(data))
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	for _, node := range nodes {
		restyle(node)
		if err := encoder.Encode(node); err != nil {
			return nil, fmt.Errorf("write YAML: %w", err)
		}
	}
	if err := encoder.Close(); err != nil {
		return nil, fmt.Errorf("write YAML: %w", err)
	}
	return out.Bytes(), nil
}

func restyle(node *yaml.Node) {
	for _, child := range node.Content {
		restyle(child)
	}
	unprintable := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	switch {
	case node.Kind != yaml.ScalarNode:
	case node.Tag == tagJSON:
		node.Tag = ""
	case strings.ContainsFunc(node.Value, unprintable):
	case strings.Contains(node.Value, "\n"):
		if strings.TrimLeft(node.Value, " \n") == node.Value {
			node.Style = yaml.LiteralStyle
		}
	case plainWord.MatchString(node.Value) && readPlain(node.Value).kind == kindString:
		node.Style = 0
	}
}

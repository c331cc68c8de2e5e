package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"
)

// tagJSON marks a number, boolean or null whose text is JSON already.
const tagJSON = "!json"

// jsonParser reads JSON into YAML nodes, so that both get the same checks.
type jsonParser struct {
	decoder *json.Decoder
	text    string
	offset  int
	line    int
}

func parseJSON(file File, text string) ([]*yaml.Node, error) {
	// Checked first, since only whole values get an exact offset for an error.
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		err := decoder.Decode(new(json.RawMessage))
		if errors.Is(err, io.EOF) {
			break
		} else if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, file.position(text, max(int(syntax.Offset)-1, 0)).errorf("invalid JSON: %w", err)
		} else if err != nil {
			return nil, file.position(text, len(strings.TrimRight(text, " \t\n"))).errorf("the JSON ends before its brackets close")
		}
	}
	parser := &jsonParser{decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	parser.decoder.UseNumber()
	nodes, err := parser.sequence()
	if err != nil {
		return nil, Position{File: file.Name, Line: parser.line}.errorf("invalid JSON: %w", err)
	}
	return nodes, nil
}

func (p *jsonParser) sequence() ([]*yaml.Node, error) {
	var nodes []*yaml.Node
	for p.decoder.More() {
		node, err := p.node()
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func (p *jsonParser) node() (*yaml.Node, error) {
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	offset := int(p.decoder.InputOffset())
	p.line += strings.Count(p.text[p.offset:offset], "\n")
	p.offset = offset

	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line, Tag: tagJSON, Value: "null"}
	switch token := token.(type) {
	case json.Delim:
		node = &yaml.Node{Kind: yaml.MappingNode, Line: p.line}
		if token == '[' {
			node.Kind = yaml.SequenceNode
		}
		if node.Content, err = p.sequence(); err == nil {
			_, err = p.decoder.Token()
		}
	case string:
		node.Tag, node.Style, node.Value = "!!str", yaml.DoubleQuotedStyle, token
	case bool, json.Number:
		node.Value = fmt.Sprint(token)
	}
	return node, err
}

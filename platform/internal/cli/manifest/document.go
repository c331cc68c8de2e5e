package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kubeyaml "sigs.k8s.io/yaml"
)

var (
	// boundary matches the lines besides --- that part two documents. The
	// YAMLReader does not know them, and would drop a document after "...".
	boundary = regexp.MustCompile(`(?m)^(\.\.\.([ \t]+#.*)?|%YAML [0-9.]+|---#.*)[ \t]*$`)
	// strayTab matches a tab that an editor left on an empty line, or before a comment.
	strayTab = regexp.MustCompile(`\n\t[ \t]*(?m:$|(#))`)
	// badSeparator is what the YAMLReader refuses: --- and then more than a comment.
	badSeparator = regexp.MustCompile(`(?m)^---[ \t]*[^\s#]`)
)

// parseDocuments returns the documents of a file that are not empty. It splits
// the file at each --- as kubectl does, and each part is YAML or a stream of JSON.
func parseDocuments(file File) ([]value, error) {
	text, err := file.Text()
	if err != nil {
		return nil, err
	}
	text = boundary.ReplaceAllString(text, "---")
	text = strayTab.ReplaceAllString(text, "\n$1")
	// The YAMLReader can drop a long last line that has no line end.
	text = strings.TrimSuffix(text, "\n") + "\n"

	p := &parser{
		start:       Position{File: file.Name, Line: 1},
		jsonOnly:    extension(file.Name) == ".json",
		expectYAML:  strings.HasPrefix(extension(file.Name), ".y") || strings.Contains(text, "\n---"),
		anchors:     map[*yaml.Node]int{},
		aliasBudget: len(text) + maxAliasGrowth,
	}
	parts := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		part, err := parts.Read()
		if errors.Is(err, io.EOF) {
			return p.documents, nil
		}
		if err != nil { // Its text quotes the line, which may be part of a key.
			before := badSeparator.Split(text, 2)[0]
			return nil, Position{File: file.Name, Line: 1}.after(before).errorf("only a comment may follow --- on its line")
		}
		next := p.start.after(string(part) + "---\n")
		if err := p.parse(string(part)); err != nil {
			return nil, err
		}
		p.start = next
	}
}

// parseSingle is parseDocuments for a file that must hold exactly one map.
func parseSingle(file File) (value, error) {
	documents, err := parseDocuments(file)
	switch {
	case err != nil:
		return value{}, err
	case len(documents) == 0:
		return value{}, Position{File: file.Name}.errorf("the file is empty; write {} if no settings are meant")
	case len(documents) > 1:
		return value{}, documents[1].at.errorf("expected one document, and this is a second")
	case documents[0].kind() != kindMap:
		return value{}, documents[0].at.errorf("expected a map, found %s", documents[0].kind())
	}
	return documents[0], nil
}

// parser collects the documents of one file.
type parser struct {
	documents []value
	// start is where the document that is being read begins.
	start Position
	// Text that starts with a bracket and is not valid JSON is tried as YAML,
	// unless jsonOnly is set. If that fails too, expectYAML says whose error to show.
	jsonOnly, expectYAML bool
	// anchors has the size of each anchor that is complete, and aliasBudget is
	// how many bytes aliases may still add to the file.
	anchors     map[*yaml.Node]int
	aliasBudget int
}

// parse reads the text between two separators.
func (p *parser) parse(text string) error {
	if start := strings.TrimSpace(text); !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return p.parseYAML(text)
	}
	values, jsonErr := splitJSON(text, p.start)
	if jsonErr == nil {
		return p.parseJSON(values)
	}
	if p.jsonOnly {
		return jsonErr
	}
	if _, err := syntaxTree(text, p.start); err != nil && !p.expectYAML {
		return jsonErr
	}
	return p.parseYAML(text)
}

func (p *parser) parseYAML(text string) error {
	tree, err := p.checkedTree(text)
	if err != nil {
		return err
	}
	data, err := kubeyaml.YAMLToJSON([]byte(text))
	if err != nil {
		line, cause := splitError(err)
		return p.start.line(max(line, tree.Line)).errorf("%s", cause)
	}
	return p.add(data, tree)
}

func (p *parser) parseJSON(values []string) error {
	for _, text := range values {
		tree, err := p.checkedTree(jsonAsYAML(text))
		if err != nil {
			return err
		}
		if err := p.add([]byte(text), tree); err != nil {
			return err
		}
		p.start = p.start.after(text)
	}
	return nil
}

// add keeps a document, given as JSON and as its syntax tree, unless it is empty.
func (p *parser) add(encoded []byte, tree *yaml.Node) error {
	var data any
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	if err := decoder.Decode(&data); err != nil {
		return p.errorf(tree, "%w", err)
	}
	if data == nil {
		return nil
	}
	document, err := p.locate(data, tree, tree.Line, 0)
	p.documents = append(p.documents, document)
	return err
}

// splitJSON cuts a stream of JSON into its values, each with the white space before it.
func splitJSON(text string, start Position) ([]string, error) {
	var values []string
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		from := decoder.InputOffset()
		err := decoder.Decode(new(json.RawMessage))
		if errors.Is(err, io.EOF) {
			return values, nil
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, start.after(text[:max(syntax.Offset-1, 0)]).errorf("invalid JSON: %w", err)
		}
		if err != nil {
			return nil, start.after(strings.TrimRight(text, " \t\n")).errorf("the JSON ends before its brackets close")
		}
		values = append(values, text[from:decoder.InputOffset()])
	}
}

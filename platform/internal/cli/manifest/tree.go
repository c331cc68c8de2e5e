package manifest

// Kubernetes' libraries decide what a document means, but their result has no
// lines, and they pass over some mistakes. This file uses the syntax tree of
// go-yaml for both: it refuses those mistakes, and finds each value's line. The
// tree is that of v3, which accepts the same syntax as the v2 within kubectl.

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/appbahn/tunnel/protocol"
)

const (
	// maxDepth leaves room for the three levels of the request around an object.
	maxDepth = protocol.DefaultMaxJSONDepth - 3
	// maxAliasGrowth bounds what aliases may add to a file. The library counts
	// only nodes, so aliases of one long string could stand for gigabytes.
	maxAliasGrowth = 16 << 20
)

var (
	notFinite   = regexp.MustCompile(`^([-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$`)
	longInteger = regexp.MustCompile(`^-?[1-9][0-9_]{18,}$`)
	scalarTags  = []string{"!", "!!str", "!!timestamp", "!!binary", "!!null", "!!bool", "!!int", "!!float", "!!merge"}
)

// checkedTree returns the syntax tree of a document that is safe to convert.
func (p *parser) checkedTree(text string) (*yaml.Node, error) {
	tree, err := syntaxTree(text, p.start)
	if err != nil {
		return nil, err
	}
	_, err = p.check(tree)
	return tree, err
}

func (p *parser) errorf(node *yaml.Node, format string, args ...any) error {
	return p.start.line(node.Line).errorf(format, args...)
}

// check refuses what the conversion would silently change, or refuse with no
// line. It returns the node's size in bytes, roughly, with aliases expanded.
func (p *parser) check(node *yaml.Node) (size int, err error) {
	switch node.Kind {
	case yaml.AliasNode:
		return p.checkAlias(node)
	case yaml.MappingNode:
		err = p.checkKeys(node)
	case yaml.ScalarNode:
		err = p.checkScalar(node)
	}
	if err != nil {
		return 0, err
	}
	size = len(node.Value) + 4
	for _, child := range node.Content {
		childSize, err := p.check(child)
		if err != nil {
			return 0, err
		}
		size += childSize
	}
	if node.Anchor != "" {
		p.anchors[node] = size
	}
	return size, nil
}

func (p *parser) checkAlias(alias *yaml.Node) (size int, err error) {
	size, complete := p.anchors[alias.Alias]
	if !complete {
		return 0, p.errorf(alias, "the alias *%.80s lies within its own anchor", alias.Value)
	}
	p.aliasBudget -= size
	if p.aliasBudget < 0 {
		return 0, p.errorf(alias, "aliases add more than %d MiB to this file", maxAliasGrowth>>20)
	}
	return size, nil
}

// checkKeys refuses a key that stands twice, of which kubectl keeps the last:
// a missing --- would drop a whole object.
func (p *parser) checkKeys(mapping *yaml.Node) error {
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, name := pair[0], keyName(pair[0])
		switch {
		case isMerge(key):
			if slices.ContainsFunc(mergeSources(pair[1]), func(n *yaml.Node) bool { return target(n).Kind != yaml.MappingNode }) {
				return p.errorf(key, "<< merges a map or a list of maps")
			}
			continue
		case target(key).Kind == yaml.MappingNode:
			return p.errorf(key, "a key must be a string, not a map; is this a template that was not rendered?")
		case target(key).Kind == yaml.SequenceNode, key.ShortTag() == "!!null":
			return p.errorf(key, "a key must be a string, not a list or nothing")
		case strings.HasPrefix(name, "\u00a0"):
			return p.errorf(key, "this line is indented with no-break spaces, as in text copied from a web page")
		case lines[name] != 0:
			return p.errorf(key, "the key %.80q is already set on line %d; is a --- missing between two objects?", name, lines[name])
		}
		lines[name] = p.start.line(key.Line).Line
	}
	return nil
}

func (p *parser) checkScalar(node *yaml.Node) error {
	if node.Style == 0 && notFinite.MatchString(node.Value) {
		return p.errorf(node, "JSON has no number %s: put it in quotes if it is text", node.Value)
	}
	if node.Style&yaml.TaggedStyle == 0 {
		return nil
	}
	// kubectl drops a tag that it does not know, which may be a password.
	if !slices.Contains(scalarTags, node.Tag) {
		return p.errorf(node, "unknown tag: put a value that starts with ! in quotes")
	}
	_, err := kubeyaml.YAMLToJSON([]byte(node.Tag + " " + strconv.Quote(node.Value)))
	var decoded string
	if node.Tag == "!!binary" && (err != nil || node.Decode(&decoded) != nil || !utf8.ValidString(decoded)) {
		return p.errorf(node, "a !!binary value must be the base64 of UTF-8 text; for other data, leave the tag out")
	}
	if err != nil {
		return p.errorf(node, "the value is not what its tag %s says", node.Tag)
	}
	return nil
}

// locate gives data, and everything within it, the line where it was written.
// A field has the line of its key.
func (p *parser) locate(data any, node *yaml.Node, line, depth int) (v value, err error) {
	v = value{data: data, at: p.start.line(line)}
	if depth >= maxDepth && (v.kind() == kindMap || v.kind() == kindList) {
		return v, v.at.errorf("nested more than %d levels deep", maxDepth)
	}
	node = target(node)
	// Should the two parsers ever differ, the data counts, and only its line is lost.
	missing := &yaml.Node{Line: line}
	switch data := data.(type) {
	case json.Number:
		// The library rounds an integer beyond 64 bits, and a payload must keep every digit.
		if longInteger.MatchString(node.Value) {
			v.data = json.Number(strings.ReplaceAll(node.Value, "_", ""))
		}
	case []any:
		v.items = make([]value, len(data))
		for i := range data {
			child := missing
			if i < len(node.Content) {
				child = node.Content[i]
			}
			if v.items[i], err = p.locate(data[i], child, child.Line, depth+1); err != nil {
				return v, err
			}
			data[i] = v.items[i].data
		}
	case map[string]any:
		v.fields = make(map[string]value, len(data))
		written := pairs(node)
		for _, name := range slices.Sorted(maps.Keys(data)) {
			key, child := missing, missing
			if pair, found := written[name]; found {
				key, child = pair[0], pair[1]
			}
			if v.fields[name], err = p.locate(data[name], child, key.Line, depth+1); err != nil {
				return v, err
			}
			data[name] = v.fields[name].data
		}
	}
	return v, nil
}

// pairs returns a mapping's key and value nodes by name, merged ones included.
func pairs(mapping *yaml.Node) map[string][]*yaml.Node {
	byName := map[string][]*yaml.Node{}
	if mapping.Kind != yaml.MappingNode {
		return byName
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if !isMerge(pair[0]) {
			byName[keyName(pair[0])] = pair
			continue
		}
		for _, source := range slices.Backward(mergeSources(pair[1])) {
			maps.Copy(byName, pairs(target(source)))
		}
	}
	return byName
}

func isMerge(key *yaml.Node) bool { return key.Value == "<<" && key.Tag == "!!merge" }

func mergeSources(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

// target returns the node that an alias stands for, and any other node as it is.
func target(node *yaml.Node) *yaml.Node {
	if node.Alias != nil {
		return node.Alias
	}
	return node
}

// keyName returns what a key is called in JSON, such as "true" for an unquoted on.
func keyName(key *yaml.Node) string {
	key = target(key)
	if key.Style == 0 && !isPlainString(key.Value) {
		var converted map[string]any
		_ = kubeyaml.Unmarshal([]byte("? "+key.Value), &converted) // If this fails, so does the whole document.
		for name := range converted {
			return name
		}
	}
	return key.Value
}

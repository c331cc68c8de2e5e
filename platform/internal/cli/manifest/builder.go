package manifest

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/appbahn/tunnel/protocol"
)

const (
	// maxDepth leaves room for the three levels of the request around an object.
	maxDepth = protocol.DefaultMaxJSONDepth - 3
	// maxAliasGrowth bounds what aliases may add to a file, since a few nested
	// ones can stand for gigabytes.
	maxAliasGrowth = 16 << 20
)

// builder turns one file's nodes into values, resolving aliases and merges.
type builder struct {
	file string
	// anchors lacks an anchor that is still being built.
	anchors map[*yaml.Node]*value
	budget  int
}

func newBuilder(file string, size int) *builder {
	return &builder{file: file, anchors: map[*yaml.Node]*value{}, budget: size + maxAliasGrowth}
}

func (b *builder) build(node *yaml.Node, depth int) (*value, error) {
	at := Position{File: b.file, Line: node.Line}
	built, err := b.dispatch(node, at, depth)
	if err == nil && depth+built.depth > maxDepth {
		err = tooDeep(at)
	}
	if node.Anchor != "" {
		b.anchors[node] = built
	}
	return built, err
}

func tooDeep(at Position) error { return at.errorf("nested more than %d levels deep", maxDepth) }

func (b *builder) dispatch(node *yaml.Node, at Position, depth int) (*value, error) {
	switch {
	case depth > maxDepth:
		return nil, tooDeep(at)
	case node.Kind == yaml.AliasNode:
		return b.alias(node, at)
	case node.Kind == yaml.SequenceNode:
		return b.list(node, at, depth)
	case node.Kind == yaml.MappingNode:
		return b.mapping(node, at, depth)
	}
	scalar, err := readScalar(node)
	if err != nil {
		return nil, at.errorf("%w", err)
	}
	scalar.at, scalar.size = at, len(scalar.text)+4
	return &scalar, nil
}

func (b *builder) alias(node *yaml.Node, at Position) (*value, error) {
	target := b.anchors[node.Alias]
	if target == nil {
		return nil, at.errorf("the alias *%.80s lies within its own anchor", node.Value)
	}
	if b.budget -= target.size; b.budget < 0 {
		return nil, at.errorf("aliases add more than %d MiB to this file", maxAliasGrowth>>20)
	}
	return target, nil
}

func (b *builder) list(node *yaml.Node, at Position, depth int) (*value, error) {
	list := &value{kind: kindList, at: at, size: 2, depth: 1}
	for _, child := range node.Content {
		item, err := b.build(child, depth+1)
		if err != nil {
			return nil, err
		}
		list.items = append(list.items, item)
		list.size, list.depth = list.size+item.size, max(list.depth, item.depth+1)
	}
	return list, nil
}

func (b *builder) mapping(node *yaml.Node, at Position, depth int) (*value, error) {
	fields := &fieldSet{indexes: map[string]int{}, writtenAt: map[string]int{}}
	for pair := range slices.Chunk(node.Content, 2) {
		key, err := b.build(pair[0], depth+1)
		if err != nil {
			return nil, err
		}
		content, err := b.build(pair[1], depth+1)
		if err != nil {
			return nil, err
		}
		if pair[0].Kind == yaml.ScalarNode && pair[0].Value == "<<" && pair[0].Style == 0 {
			err = fields.merge(content, key.at)
		} else {
			err = fields.add(key, content)
		}
		if err != nil {
			return nil, err
		}
	}
	mapping := &value{kind: kindMap, at: at, fields: fields.fields, size: 2, depth: 1}
	for _, f := range mapping.fields {
		mapping.size += len(f.name) + 4 + f.value.size
		mapping.depth = max(mapping.depth, f.value.depth+1)
	}
	return mapping, nil
}

// fieldSet gathers a map's fields. As in kubectl, a merge and a written key
// replace what came before them.
type fieldSet struct {
	fields    []field
	indexes   map[string]int
	writtenAt map[string]int
}

func (s *fieldSet) add(key, content *value) error {
	if key.kind == kindMap || key.kind == kindList || key.kind == kindNull {
		return key.at.errorf("a key must be a string, not %s; is this a template that was not rendered?", key.kind)
	}
	if strings.HasPrefix(key.text, "\u00a0") {
		return key.at.errorf("this line is indented with no-break spaces, as in text copied from a web page")
	}
	if line, twice := s.writtenAt[key.text]; twice {
		return key.at.errorf("the key %.80q is already set on line %d; is a --- missing between two objects?", key.text, line)
	}
	s.writtenAt[key.text] = key.at.Line
	s.set(field{name: key.text, at: key.at, value: content})
	return nil
}

func (s *fieldSet) merge(content *value, at Position) error {
	sources := []*value{content}
	if content.kind == kindList {
		sources = content.items
	}
	for _, source := range slices.Backward(sources) {
		if source.kind != kindMap {
			return at.errorf("<< merges a map or a list of maps, not %s", source.kind)
		}
		for _, f := range source.fields {
			s.set(f)
		}
	}
	return nil
}

func (s *fieldSet) set(f field) {
	if i, ok := s.indexes[f.name]; ok {
		s.fields[i] = f
		return
	}
	s.indexes[f.name] = len(s.fields)
	s.fields = append(s.fields, f)
}

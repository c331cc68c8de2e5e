// Package manifest reads the YAML and JSON files that people give to the CLI,
// however they were saved. Every error names its file and, where there is one,
// its line.
package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/appbahn/tunnel/protocol"
)

// Position is a place in a file. Line counts from 1, and is 0 for the whole file.
type Position struct {
	File string
	Line int
}

// String renders the position as editors read it, as in "app.yaml:12".
func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

func (p Position) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

// Object is one Kubernetes manifest.
type Object struct {
	Ref      protocol.ObjectRef
	JSON     json.RawMessage
	Position Position
}

// Parse returns the objects of a file in their order, with lists unpacked. A
// namespace that is not empty goes to the objects that have none, and must
// agree with the others.
func Parse(file File, namespace string) ([]Object, error) {
	documents, err := parseDocuments(file)
	if err != nil {
		return nil, err
	}
	var objects []Object
	var problems []error
	for _, document := range documents {
		for _, item := range unpack(document) {
			object, err := newObject(item, namespace)
			objects, problems = append(objects, object), append(problems, err)
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return objects, nil
}

// unpack flattens arrays, Lists and typed lists such as ConfigMapList.
func unpack(document *value) []*value {
	items := document.items
	if document.kind != kindList {
		if !isListObject(document) {
			return []*value{document}
		}
		items = typedItems(document)
	}
	var objects []*value
	for _, item := range items {
		if item.kind != kindNull {
			objects = append(objects, unpack(item)...)
		}
	}
	return objects
}

// isListObject leaves alone a custom kind such as AllowList, which has a name.
func isListObject(document *value) bool {
	kind, items := document.get("kind").text, document.get("items")
	if items.kind != kindList && items.kind != kindNull {
		return false
	}
	return kind == "List" ||
		strings.HasSuffix(kind, "List") && document.has("items") && !document.get("metadata").has("name")
}

// typedItems fills in the type, which the API server leaves off a typed list's items.
func typedItems(list *value) []*value {
	kind := strings.TrimSuffix(list.get("kind").text, "List")
	var items []*value
	for _, item := range list.get("items").items {
		if kind != "" && item.kind == kindMap && !item.has("kind") && !item.has("apiVersion") {
			item = item.with("apiVersion", list.get("apiVersion")).with("kind", &value{kind: kindString, text: kind})
		}
		items = append(items, item)
	}
	return items
}

func newObject(item *value, namespace string) (Object, error) {
	if err := checkIdentity(item); err != nil {
		return Object{}, err
	}
	metadata := item.get("metadata")
	switch own := metadata.get("namespace"); {
	case namespace == "" || isClusterScoped(item):
	case own.text == "":
		item = item.with("metadata", metadata.with("namespace", &value{kind: kindString, text: namespace}))
	case own.text != namespace:
		return Object{}, own.at.errorf("the namespace is %.80q here, but %.80q on the command line", own.text, namespace)
	}
	encoded := item.appendJSON(nil)
	ref, err := protocol.RefOf(encoded)
	if err != nil {
		return Object{}, item.at.errorf("%w", err)
	}
	return Object{Ref: ref, JSON: encoded, Position: item.at}, nil
}

// isClusterScoped knows only the kinds that have a phase of their own. The
// operator drops the namespace of any other.
func isClusterScoped(item *value) bool {
	return protocol.ObjectRef{APIVersion: item.get("apiVersion").text, Kind: item.get("kind").text}.Phase() != protocol.PhaseMain
}

func checkIdentity(item *value) error {
	if item.kind != kindMap {
		return item.at.errorf("expected an object with apiVersion, kind and metadata, found %s", item.kind)
	}
	metadata := item.get("metadata")
	if metadata.kind != kindMap && metadata.kind != kindNull {
		return metadata.at.errorf("metadata must be a map, not %s", metadata.kind)
	}
	if item.get("kind").text == "Kustomization" && strings.HasPrefix(item.get("apiVersion").text, "kustomize.config.k8s.io/") {
		return item.at.errorf("a Kustomization is not a manifest: pipe the output of `kubectl kustomize` into -f -")
	}
	for _, part := range []struct {
		name     string
		value    *value
		required bool
	}{
		{"apiVersion", item.get("apiVersion"), true},
		{"kind", item.get("kind"), true},
		{"metadata.name", metadata.get("name"), true},
		{"metadata.namespace", metadata.get("namespace"), false},
	} {
		text, err := part.value.asString(part.name)
		if err != nil {
			return err
		}
		if part.required && text == "" {
			return item.at.errorf("%s is missing", part.name)
		}
	}
	return nil
}

// ParseOpaque returns the one object that a file holds, whatever its fields.
func ParseOpaque(file File) (json.RawMessage, error) {
	document, err := parseSingle(file)
	if err != nil {
		return nil, err
	}
	return document.appendJSON(nil), nil
}

// ParseStrings reads a file of settings into the fields of those names, and
// refuses any other. An empty file sets none.
func ParseStrings(file File, fields map[string]*string) error {
	documents, err := parseDocuments(file)
	known := readers{}
	for name, into := range fields {
		known[name] = readString(into)
	}
	for _, document := range documents {
		err = errors.Join(err, known.read("the file", document))
	}
	return err
}

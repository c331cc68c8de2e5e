package manifest

import (
	"bytes"
	"encoding/json"
	"slices"
)

// kind is a JSON type, as error messages call it.
type kind string

const (
	kindNull   kind = "nothing"
	kindBool   kind = "a boolean"
	kindNumber kind = "a number"
	kindString kind = "a string"
	kindList   kind = "a list"
	kindMap    kind = "a map"
)

// value is JSON that remembers where it was written. Aliases share values, so
// none is changed once it is built.
type value struct {
	kind kind
	at   Position
	// text is a string's content, or the JSON of a number or boolean.
	text   string
	items  []*value
	fields []field
	// size and depth are those of the JSON, roughly, with aliases expanded.
	size, depth int
}

type field struct {
	name  string
	at    Position
	value *value
}

func (v *value) index(name string) int {
	return slices.IndexFunc(v.fields, func(f field) bool { return f.name == name })
}

func (v *value) has(name string) bool { return v.index(name) >= 0 }

// get returns a null for a field that is absent.
func (v *value) get(name string) *value {
	if i := v.index(name); i >= 0 {
		return v.fields[i].value
	}
	return &value{kind: kindNull, at: v.at}
}

// with returns a copy of a map in which one field is set.
func (v *value) with(name string, content *value) *value {
	changed := *v
	changed.fields = slices.Clone(v.fields)
	if i := v.index(name); i >= 0 {
		changed.fields[i].value = content
	} else {
		changed.fields = append(changed.fields, field{name: name, at: v.at, value: content})
	}
	return &changed
}

// asString reads a null as the empty string.
func (v *value) asString(name string) (string, error) {
	switch v.kind {
	case kindString, kindNull:
		return v.text, nil
	case kindBool, kindNumber:
		return "", v.at.errorf("%s must be a string, but reads as %s (%.40s): put it in quotes", name, v.kind, v.text)
	default:
		return "", v.at.errorf("%s must be a string, not %s", name, v.kind)
	}
}

func (v *value) appendJSON(out []byte) []byte {
	switch v.kind {
	case kindNull:
		return append(out, "null"...)
	case kindString:
		return appendString(out, v.text)
	case kindList:
		out = append(out, '[')
		for i, item := range v.items {
			out = item.appendJSON(appendComma(out, i))
		}
		return append(out, ']')
	case kindMap:
		out = append(out, '{')
		for i, f := range v.fields {
			out = f.value.appendJSON(append(appendString(appendComma(out, i), f.name), ':'))
		}
		return append(out, '}')
	default:
		return append(out, v.text...)
	}
}

func appendComma(out []byte, index int) []byte {
	if index == 0 {
		return out
	}
	return append(out, ',')
}

func appendString(out []byte, text string) []byte {
	buffer := bytes.NewBuffer(out)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

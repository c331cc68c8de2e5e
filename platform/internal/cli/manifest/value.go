package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// The types of JSON, as error messages call them.
const (
	kindNull   = "nothing"
	kindBool   = "a boolean"
	kindNumber = "a number"
	kindString = "a string"
	kindList   = "a list"
	kindMap    = "a map"
)

// value is decoded JSON that knows where it was written. The zero value is a null.
type value struct {
	// data is as encoding/json decodes it, with numbers as [json.Number].
	data any
	at   Position
	// items are the parts of a list, and fields those of a map.
	items  []value
	fields map[string]value
}

func (v value) kind() string {
	switch v.data.(type) {
	case bool:
		return kindBool
	case json.Number:
		return kindNumber
	case string:
		return kindString
	case []any:
		return kindList
	case map[string]any:
		return kindMap
	}
	return kindNull
}

func (v value) has(name string) bool {
	_, ok := v.fields[name]
	return ok
}

// get returns a field, or a null if it is absent.
func (v value) get(name string) value { return v.fields[name] }

// set changes a field of a value that is a map.
func (v value) set(name string, data any) {
	v.data.(map[string]any)[name] = data
	v.fields[name] = value{data: data, at: v.at}
}

// names returns the names of the fields in the order of their lines.
func (v value) names() []string {
	names := slices.Sorted(maps.Keys(v.fields))
	slices.SortStableFunc(names, func(a, b string) int { return v.get(a).at.Line - v.get(b).at.Line })
	return names
}

// text returns a string, number or boolean as text, and is empty for the rest.
func (v value) text() string {
	switch v.data.(type) {
	case string, json.Number, bool:
		return fmt.Sprint(v.data)
	}
	return ""
}

// asString returns a string, or a null as the empty string. An error calls the value by name.
func (v value) asString(name string) (string, error) {
	switch v.kind() {
	case kindString, kindNull:
		return v.text(), nil
	case kindBool, kindNumber:
		return "", v.at.errorf("%s must be a string, but reads as %s (%.40s): put it in quotes", name, v.kind(), v.text())
	}
	return "", v.at.errorf("%s must be a string, not %s", name, v.kind())
}

// encode returns compact JSON. It leaves <, > and & as they are, since their
// escapes would count six times against the size of a request.
func (v value) encode() json.RawMessage {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v.data) // It was decoded from JSON.
	return bytes.TrimSpace(out.Bytes())
}

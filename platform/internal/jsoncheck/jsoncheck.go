// Package jsoncheck refuses the JSON that encoding/json would let through, and
// words its errors for the sender.
package jsoncheck

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/protocol"
)

// Text refuses text that is not UTF-8 or nests too deep.
func Text(text []byte, maxDepth int) error {
	if !utf8.Valid(text) {
		return refusal.Invalid("the JSON is not UTF-8")
	}
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) > maxDepth && measure(text).depth > maxDepth {
		return refusal.Invalid("the JSON nests deeper than the limit of %d (Config.Limits.JSONDepth)", maxDepth)
	}
	return nil
}

// Lists refuses an object whose own lists are too long. An
// entry of two bytes costs a hundred times that once it is decoded.
func Lists(text []byte) error {
	if bytes.Count(text, []byte(",")) < protocol.MaxBatchEntries || measure(text).listCommas < protocol.MaxBatchEntries {
		return nil
	}
	return refusal.New(protocol.CodeTooLarge,
		"a list is over the limit of %d entries", protocol.MaxBatchEntries)
}

// shape is what measure finds.
type shape struct {
	depth int
	// listCommas counts the commas one level inside the outermost value.
	listCommas int
}

// measure scans text once without decoding it. It need not be valid JSON.
func measure(text []byte) (found shape) {
	level, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '{' || c == '[':
			level++
			found.depth = max(found.depth, level)
		case c == '}' || c == ']':
			level--
		case c == ',' && level == 2:
			found.listCommas++
		}
	}
	return found
}

// Explain rewords a decoding error without Go's type names.
func Explain(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := cmp.Or(mismatch.Field, "the JSON")
		return fmt.Errorf("%s must be %s, not %.40s", field, describe(mismatch.Type), mismatch.Value)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("the JSON is malformed at byte %d: %w", syntax.Offset, err)
	}
	return fmt.Errorf("%.200s", strings.TrimPrefix(err.Error(), "json: "))
}

func describe(want reflect.Type) string {
	switch want.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Struct, reflect.Map:
		return "an object"
	default:
		return "an integer"
	}
}

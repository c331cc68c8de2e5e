package wire

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

// Shape maps each route, parameter, reply, field and enum value to its form.
// A key is its parent's key, a space and one more word.
type Shape map[string]string

const required = "required "

func shapeOf(document *openapi3.T) Shape {
	shape := Shape{"server": document.Servers[0].URL}
	for route, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			shape.addOperation(method+" "+route, operation)
		}
	}
	for name, schema := range document.Components.Schemas {
		shape.addSchema(name, "", schema)
	}
	return shape
}

func (s Shape) addOperation(key string, operation *openapi3.Operation) {
	s[key] = "with a token"
	if operation.Security != nil {
		s[key] = "with no token"
	}
	for _, parameter := range operation.Parameters {
		s.addSchema(key+" "+parameter.Value.In+":"+parameter.Value.Name, presence(parameter.Value.Required), parameter.Value.Schema)
	}
	if body := operation.RequestBody; body != nil {
		s[key+" body"] = presence(body.Value.Required) + contentForm(body.Value.Content)
	}
	for status, reply := range operation.Responses.Map() {
		s[key+" "+status] = contentForm(reply.Value.Content)
	}
}

func (s Shape) addSchema(key, presence string, schema *openapi3.SchemaRef) {
	s[key] = presence + form(schema)
	if schema.Ref != "" {
		return
	}
	for _, value := range schema.Value.Enum {
		s[fmt.Sprint(key, " =", value)] = "value"
	}
	s.addProperties(key, schema.Value)
}

func (s Shape) addProperties(key string, object *openapi3.Schema) {
	for name, property := range object.Properties {
		s.addSchema(key+" "+name, presence(slices.Contains(object.Required, name)), property)
	}
	if others := object.AdditionalProperties.Schema; others != nil {
		s.addSchema(key+" *", presence(false), others)
	}
}

func presence(isRequired bool) string {
	if isRequired {
		return required
	}
	return "optional "
}

func form(schema *openapi3.SchemaRef) string {
	switch {
	case schema == nil || schema.Ref == "" && schema.Value.Type == nil:
		return "any"
	case schema.Ref != "":
		return path.Base(schema.Ref)
	case schema.Value.Items != nil:
		return "array of " + form(schema.Value.Items)
	case schema.Value.Default != nil:
		return fmt.Sprint(schema.Value.Type.Slice()[0], ", by default ", schema.Value.Default)
	default:
		return strings.TrimSpace(schema.Value.Type.Slice()[0] + " " + schema.Value.Format)
	}
}

func contentForm(content openapi3.Content) string {
	if len(content) == 0 {
		return "empty"
	}
	var forms []string
	for _, mediaType := range slices.Sorted(maps.Keys(content)) {
		forms = append(forms, mediaType+" "+form(content[mediaType].Schema))
	}
	return strings.Join(forms, " or ")
}

// Breaks lists the differences that a peer built for s would not survive.
func (s Shape) Breaks(next Shape) []string {
	var breaks []string
	for key, was := range s {
		if now, kept := next[key]; !kept {
			breaks = append(breaks, key+" was removed")
		} else if now != was {
			breaks = append(breaks, fmt.Sprintf("%s was %s, and is now %s", key, was, now))
		}
	}
	for key, now := range next {
		parent := key[:max(0, strings.LastIndex(key, " "))]
		if s[key] == "" && s[parent] != "" && strings.HasPrefix(now, required) {
			breaks = append(breaks, key+" is new and required, but older peers do not send it")
		}
	}
	slices.Sort(breaks)
	return breaks
}

// Package setting lets a program show its own names for the library's settings.
// The library's messages name a Go field, such as Options.AllowedKinds, which
// means nothing to someone who only sets the program's variables.
package setting

import (
	"cmp"
	"regexp"
)

// Names maps a field, spelled as Config.AllowHTTP, Options.Adopt or
// WebhookOptions.URL, to what the program's users call it. Nil renames nothing.
type Names map[string]string

// Of returns what the users call a field.
func (n Names) Of(field string) string { return cmp.Or(n[field], field) }

// field matches the whole of a word, so that a quoted value or a path, such as
// spec.Config.Concurrency or /etc/Config.CAFile, is not taken for a setting.
var field = regexp.MustCompile(`[\w."/-]*(Config|Options)\.\w+`)

// Translate returns text with each field replaced by its name. It is for the
// library's own messages: in anyone else's, a field's spelling is a coincidence.
func (n Names) Translate(text string) string { return field.ReplaceAllStringFunc(text, n.Of) }

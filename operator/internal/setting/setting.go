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

// field matches the whole of a dotted word, so that a path in someone's
// manifest, such as spec.Config.Concurrency, is not taken for a setting.
var field = regexp.MustCompile(`[\w.]*(Config|Options)\.\w+`)

// Translate returns text with each field that has a name replaced by it.
func (n Names) Translate(text string) string {
	return field.ReplaceAllStringFunc(text, func(word string) string { return cmp.Or(n[word], word) })
}

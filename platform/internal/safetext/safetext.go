// Package safetext makes text from outside fit to be stored, logged and shown.
package safetext

import (
	"strings"
	"unicode/utf8"
)

// Clip replaces NUL and broken UTF-8, which a text column refuses, and cuts the
// result to at most maxBytes without splitting a character.
func Clip(text string, maxBytes int) string {
	text = strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
	if len(text) <= maxBytes {
		return text
	}
	for !utf8.RuneStart(text[maxBytes]) {
		maxBytes--
	}
	return text[:maxBytes]
}

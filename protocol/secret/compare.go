package secret

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// otherFields stands for the fields whose names are not safe to show either.
const otherFields = "(other fields)"

var (
	mask    = json.RawMessage(`"***"`)
	changed = json.RawMessage(`"*** (changed)"`)

	wellFormedName = regexp.MustCompile(`^([a-z0-9.-]{1,253}/)?[\w.-]{1,253}$`)
)

// outline describes one object within a Secret.
type outline struct {
	safe     shapes
	children map[string]outline
}

var secretOutline = outline{safe: safeFields, children: map[string]outline{
	"data": {},
	"metadata": {safe: safeMetadata, children: map[string]outline{
		"labels": {safe: safeLabels}, "annotations": {},
	}},
}}

// Compare returns two states of a Secret in a form that a diff may show: the
// safe fields, and for the others their names and whether their values differ.
// Both must come from one encoder. The first is nil for a Secret that is new.
func Compare(before, after json.RawMessage) (shownBefore, shownAfter json.RawMessage) {
	old, updated := secretOutline.compare(decode(before), decode(after))
	if before == nil {
		return nil, updated.encode()
	}
	return old.encode(), updated.encode()
}

// compare masks two states of one object, and of the objects within it. It removes
// fields from both arguments.
func (o outline) compare(before, after fields) (shownBefore, shownAfter fields) {
	shownBefore, shownAfter = o.safe.take(before), o.safe.take(after)
	for name, child := range o.children {
		old, updated := child.compare(before.takeObject(name), after.takeObject(name))
		shownBefore.setObject(name, old)
		shownAfter.setObject(name, updated)
	}
	before, after = before.withSafeNames(), after.withSafeNames()
	for name := range before {
		shownBefore[name] = mask
	}
	for name, value := range after {
		shownAfter[name] = mask
		if old, existed := before[name]; existed && !bytes.Equal(old, value) {
			shownAfter[name] = changed
		}
	}
	return shownBefore, shownAfter
}

// takeObject removes and returns a field that is an object, and leaves any other.
func (f fields) takeObject(name string) fields {
	object := decode(f[name])
	if object != nil {
		delete(f, name)
	}
	return object
}

// withSafeNames gathers the fields whose names may be values under one name.
func (f fields) withSafeNames() fields {
	named, others := fields{}, fields{}
	for name, value := range f {
		if isSafeName(name, value) {
			named[name] = value
		} else {
			others[name] = value
		}
	}
	named.setObject(otherFields, others)
	return named
}

// isSafeName reports whether a field's name may be shown. A name with no value may
// not, since that is what a typo in YAML makes of a value, as in {password:hunter2} or
// {password: hun,ter2}.
func isSafeName(name string, value json.RawMessage) bool {
	return wellFormedName.MatchString(name) && string(value) != "null" && string(value) != `""`
}

// Paths lists the fields of a Secret that an error may name, as in data.password.
func Paths(manifest json.RawMessage) []string { return secretOutline.paths("", decode(manifest)) }

func (o outline) paths(prefix string, object fields) (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if !isSafeName(name, object[name]) {
			continue
		}
		paths = append(paths, prefix+name)
		if child, known := o.children[name]; known {
			paths = append(paths, child.paths(prefix+name+".", decode(object[name]))...)
		}
	}
	return paths
}

// IsKey reports whether an error may name a key of a Secret's data.
func IsKey(name string) bool { return wellFormedName.MatchString(name) }

var (
	hunkHeader = regexp.MustCompile(`^@@ [-+, \d]+ @@$`)
	yamlField  = regexp.MustCompile(`^[-+ ]( *)"?(\(other fields\)|[\w./-]+)"?:(?: (.*))?$`)
)

// RedactDiff masks each line of a Secret's unified diff that is not known to be
// safe. It leaves a diff of the results of [Compare] as it is, and is for those
// of operators from before this rule.
func RedactDiff(diff string) string {
	var shown strings.Builder
	var section string
	for i, line := range strings.Split(strings.TrimSuffix(diff, "\n"), "\n") {
		if line == "" {
			continue
		}
		field := yamlField.FindStringSubmatch(line)
		if hunkHeader.MatchString(line) {
			section = "metadata" // A hunk may start within it, and a Secret's data is masked.
		} else if len(line) > 1 && line[1] != ' ' && line[1] != '-' {
			section, _, _ = strings.Cut(line[1:], ":")
		}
		isLabel := i < 2 && (strings.HasPrefix(line, "--- live ") || strings.HasPrefix(line, "+++ applied "))
		if !isLabel && !hunkHeader.MatchString(line) && (field == nil || !isSafeLine(section, len(field[1]), field[2], field[3])) {
			line = line[:1] + "***"
		}
		shown.WriteString(line + "\n")
	}
	return shown.String()
}

// isSafeLine reports whether a line of a diff may be shown as it is. section is the
// top-level field that the line is in.
func isSafeLine(section string, indent int, name, value string) bool {
	if value == "'***'" || value == "'*** (changed)'" {
		return true
	}
	level := secretOutline
	switch {
	case indent == 0:
	case indent == 2 && section == "metadata":
		level = secretOutline.children["metadata"]
	case indent == 4 && section == "metadata":
		level = outline{safe: safeLabels}
	default:
		return false
	}
	if _, isParent := level.children[name]; isParent {
		return value == ""
	}
	shape := level.safe[name]
	return shape != nil && (shape.MatchString(value) || shape.MatchString(strconv.Quote(value)))
}

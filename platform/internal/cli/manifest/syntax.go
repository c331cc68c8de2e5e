package manifest

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	yamlv2 "go.yaml.in/yaml/v2"
	"go.yaml.in/yaml/v3"
)

var (
	controlCharacter = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\x{fffe}\x{ffff}]`)
	// errorText finds the line and the cause in an error of the YAML libraries.
	// It stops where the error would go on to quote the file.
	errorText = regexp.MustCompile("^(?:yaml: )?(?:line ([0-9]+): )?(.*?)(?:$|: |, key| `|\n)")
	// countedFromZero matches the causes whose line go-yaml counts from 0.
	countedFromZero = regexp.MustCompile(`^did not find expected (key|node|<|'-'|',')|^found undefined`)
)

// syntaxTree parses one document. Unlike kubectl, it does not ignore text that
// follows the document's end, such as a line that is indented less than the first.
func syntaxTree(text string, start Position) (*yaml.Node, error) {
	var document yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	err := decoder.Decode(&document)
	if errors.Is(err, io.EOF) {
		return &yaml.Node{Line: 1}, nil
	}
	if err != nil {
		return nil, syntaxError(text, start)
	}
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		line, _ := splitError(err)
		return nil, start.line(max(line, 1)).errorf("the document has ended before this; check the indentation, or add a ---")
	}
	return document.Content[0], nil
}

// syntaxError says where and why a text does not parse. It quotes nothing from it.
func syntaxError(text string, start Position) error {
	if found := controlCharacter.FindString(text); found != "" {
		before, _, _ := strings.Cut(text, found)
		return start.after(before).errorf("YAML does not allow the control character %U", []rune(found)[0])
	}
	// Version 3 of go-yaml says where the broken part opens, and version 2 where
	// the parser gave up. Neither names line 1, so they get an empty line first.
	padded := []byte("\n" + text)
	opened, cause := splitError(yaml.Unmarshal(padded, new(yaml.Node)))
	number, v2Cause := splitError(yamlv2.Unmarshal(padded, &struct{}{}))
	opened, number = opened-1, number-1
	if v2Cause != cause || cause == "could not find expected ':'" || cause == "found unexpected end of stream" {
		number = opened
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	number = min(max(number, 1), len(lines))
	at, line := start.line(number), lines[number-1]
	switch {
	case strings.HasPrefix(cause, "unknown anchor '"): // Its name may be a password.
		before, _, _ := strings.Cut(text, "*"+strings.Split(cause, "'")[1])
		return start.after(before).errorf("unknown anchor: put a value that starts with * in quotes; an alias cannot reach past ---")
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return at.errorf("this line is indented with a tab, and YAML allows only spaces")
	case strings.Contains(line, ":\u00a0"):
		return at.errorf("a no-break space follows the colon, as in text copied from a web page")
	case opened > 0 && opened < number:
		return at.errorf("%s, in what starts on line %d", cause, start.line(opened).Line)
	}
	return at.errorf("%s", cause)
}

// splitError returns the line of a YAML library's error, or 0, and its cause.
func splitError(err error) (line int, cause string) {
	if err == nil {
		return 0, ""
	}
	parts := errorText.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	if countedFromZero.MatchString(parts[2]) {
		line++
	}
	return line, parts[2]
}

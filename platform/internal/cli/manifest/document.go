package manifest

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kubeyaml "sigs.k8s.io/yaml"
)

var (
	// boundary matches the lines besides --- that part two documents. The
	// YAMLReader does not know them, and would drop a document after "...".
	boundary = regexp.MustCompile(`(?m)^(\.\.\.([ \t]+#.*)?|%YAML [0-9.]+|---#.*)[ \t]*$`)
	// strayTab matches a tab that an editor left on an empty line, or before a comment.
	strayTab = regexp.MustCompile(`\n\t[ \t]*(?m:$|(#))`)
	// bracket matches text that opens as JSON does, or with a // comment, and quotedKey text that goes on as JSON.
	bracket   = regexp.MustCompile(`^\s*[{[/]`)
	quotedKey = regexp.MustCompile(`^[\s[]*{\s*"`)
	// badSeparator is what the YAMLReader refuses: --- and then more than a comment.
	badSeparator = regexp.MustCompile(`(?m)^---[ \t]*[^\s#]`)
)

// parseDocuments returns the documents of a file that are not empty. It splits
// the file at each --- as kubectl does, and each part is YAML or a stream of JSON.
func parseDocuments(file File) ([]value, error) {
	text, err := file.Text()
	if err != nil {
		return nil, err
	}
	text = boundary.ReplaceAllString(text, "---")
	text = strayTab.ReplaceAllString(text, "\n$1")
	// The YAMLReader can drop a long last line that has no line end.
	text = strings.TrimSuffix(text, "\n") + "\n"

	p := &parser{anchors: map[*yaml.Node]int{}, aliasBudget: len(text) + maxAliasGrowth}
	parts := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for start := (Position{File: file.Name, Line: 1}); p.err == nil; {
		part, err := parts.Read()
		if errors.Is(err, io.EOF) {
			return p.documents, nil
		}
		if err != nil { // Its text quotes the line, which may be part of a key.
			before := badSeparator.Split(text, 2)[0]
			return nil, Position{File: file.Name, Line: 1}.after(before).errorf("only a comment may follow --- on its line")
		}
		p.start = start
		p.parse(string(part))
		start = start.after(string(part) + "---\n")
	}
	return nil, p.err
}

// parseSingle is parseDocuments for a file that must hold exactly one map.
func parseSingle(file File) (value, error) {
	documents, err := parseDocuments(file)
	switch {
	case err != nil:
		return value{}, err
	case len(documents) == 0:
		return value{}, Position{File: file.Name}.errorf("the file is empty; write {} if no settings are meant")
	case len(documents) > 1:
		return value{}, documents[1].at.errorf("expected one document, and this is a second")
	case documents[0].kind() != kindMap:
		return value{}, documents[0].at.errorf("expected a map, found %s", documents[0].kind())
	}
	return documents[0], nil
}

// parser collects the documents of one file.
type parser struct {
	documents []value
	// err is the first error, which ends the reading.
	err error
	// start is where the document that is being read begins.
	start Position
	// anchors has the size of each anchor that is complete, and aliasBudget is
	// how many bytes aliases may still add to the file.
	anchors     map[*yaml.Node]int
	aliasBudget int
}

// fail records an error on a line of the current document, unless there is one already.
func (p *parser) fail(line int, format string, args ...any) {
	p.err = cmp.Or(p.err, p.start.line(line).errorf(format, args...))
}

// parse reads the text between two separators. As in kubectl, what is not valid
// JSON is read as YAML, but a .json file must be JSON.
func (p *parser) parse(text string) {
	values, err := splitJSON(text, p.start)
	if err == nil {
		for _, encoded := range values {
			p.add(jsonAsYAML(encoded), func([]byte) ([]byte, error) { return []byte(encoded), nil })
			p.start = p.start.after(encoded)
		}
		return
	}
	p.add(text, kubeyaml.YAMLToJSON)
	// Where JSON was meant, its error is the more useful one.
	fileType := extension(p.start.File)
	mustBeJSON := fileType == ".json" && bracket.MatchString(text)
	likelyJSON := !strings.HasPrefix(fileType, ".y") && quotedKey.MatchString(text)
	if mustBeJSON || likelyJSON && p.err != nil {
		p.err = err
	}
}

// add checks one document, converts it, and keeps it unless it is empty.
func (p *parser) add(text string, toJSON func([]byte) ([]byte, error)) {
	tree := p.syntaxTree(text)
	p.check(tree)
	if p.err != nil {
		return
	}
	var data any
	encoded, err := toJSON([]byte(text))
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(encoded))
		decoder.UseNumber()
		err = decoder.Decode(&data)
	}
	if err != nil {
		line, cause := splitError(err)
		p.fail(max(line, tree.Line), "%s", cause)
	} else if data != nil {
		p.documents = append(p.documents, p.locate(data, tree, tree.Line, 0))
	}
}

// splitJSON cuts a stream of JSON into its values, each with the white space before it.
func splitJSON(text string, start Position) ([]string, error) {
	var values []string
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		from := decoder.InputOffset()
		err := decoder.Decode(new(json.RawMessage))
		if errors.Is(err, io.EOF) {
			return values, nil
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, start.after(text[:max(syntax.Offset-1, 0)]).errorf("invalid JSON: %w", err)
		}
		if err != nil {
			return nil, start.after(strings.TrimRight(text, " \t\n")).errorf("the JSON ends before its brackets close")
		}
		values = append(values, text[from:decoder.InputOffset()])
	}
}

var (
	controlCharacter = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\x{fffe}\x{ffff}]`)
	// noBreakSpace matches a key with a no-break space after its colon.
	noBreakSpace = regexp.MustCompile(`(?m)^[ -]*[\w./"-]+:\x{a0}`)
	// errorText finds the line and the cause in an error of the YAML libraries.
	// It stops where the error would go on to quote the file.
	errorText = regexp.MustCompile("^(?:yaml: )?(?:line ([0-9]+): )?(.*?)(?:$|: |, key| `|\n)")
	// countedFromZero matches the causes whose line go-yaml counts from 0.
	countedFromZero = regexp.MustCompile(`^did not find expected (key|node|<|'-'|',')|^found undefined`)
)

// syntaxTree parses one document, and returns an empty node if there is none.
// Unlike kubectl, it does not ignore text that follows the document's end.
func (p *parser) syntaxTree(text string) *yaml.Node {
	var document yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&document); err != nil {
		if !errors.Is(err, io.EOF) {
			p.failSyntax(text)
		}
		return &yaml.Node{Line: 1}
	}
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		line, _ := splitError(err)
		p.fail(max(line, 1), "the document has ended before this; check the indentation, or add a ---")
	}
	return document.Content[0]
}

// failSyntax says where and why a text does not parse. It quotes nothing from it.
func (p *parser) failSyntax(text string) {
	// go-yaml says where the broken part opens, and Kubernetes' library where the
	// parser gave up. Neither names line 1, so they get an empty line first.
	padded := []byte("\n" + text)
	opened, cause := splitError(yaml.Unmarshal(padded, new(yaml.Node)))
	_, err := kubeyaml.YAMLToJSON(padded)
	gaveUp, kubeCause := splitError(err)
	if kubeCause != cause || cause == "could not find expected ':'" || cause == "found unexpected end of stream" {
		gaveUp = opened
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	line := min(max(gaveUp-1, 1), len(lines))
	lineOf := func(part string) int { return 1 + strings.Count(text[:max(strings.Index(text, part), 0)], "\n") }
	// The parser may fail some lines after such a key.
	badKey := noBreakSpace.FindString(strings.Join(lines[:line], "\n"))

	switch control := controlCharacter.FindString(text); {
	case control != "":
		p.fail(lineOf(control), "YAML does not allow the control character %U", []rune(control)[0])
	case strings.HasPrefix(cause, "unknown anchor '"): // Its name may be a password.
		p.fail(lineOf("*"+strings.Split(cause, "'")[1]), "unknown anchor: put a value that starts with * in quotes; an alias cannot reach past ---")
	case strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t"):
		p.fail(line, "this line is indented with a tab, and YAML allows only spaces")
	case badKey != "":
		p.fail(lineOf(badKey), "a no-break space follows the colon, as in text copied from a web page")
	case opened > 0 && opened < gaveUp:
		p.fail(line, "%s, in what starts on line %d", cause, p.start.line(opened-1).Line)
	default:
		p.fail(line, "%s", cause)
	}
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

package manifest

import (
	"errors"
	"io"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// parseDocuments returns the documents of a file that are not empty.
func parseDocuments(file File) ([]*value, error) {
	text, err := file.Text()
	if err != nil {
		return nil, err
	}
	nodes, err := parseNodes(file, text)
	if err != nil {
		return nil, err
	}
	builder := newBuilder(file.Name, len(text))
	var documents []*value
	for _, node := range nodes {
		document, err := builder.build(node, 0)
		if err != nil {
			return nil, err
		}
		if document.kind != kindNull {
			documents = append(documents, document)
		}
	}
	return documents, nil
}

// parseSingle is for files that hold exactly one map.
func parseSingle(file File) (*value, error) {
	documents, err := parseDocuments(file)
	switch {
	case err != nil:
		return nil, err
	case len(documents) == 0:
		return nil, Position{File: file.Name}.errorf("the file is empty; write {} if no settings are meant")
	case len(documents) > 1:
		return nil, documents[1].at.errorf("expected one document, and this is a second")
	case documents[0].kind != kindMap:
		return nil, documents[0].at.errorf("expected a map, found %s", documents[0].kind)
	}
	return documents[0], nil
}

// parseNodes tries JSON first, because YAML reads neither a stream of JSON
// values nor surrogate pairs.
func parseNodes(file File, text string) ([]*yaml.Node, error) {
	start := strings.TrimLeft(text, " \t\n")
	if !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return parseYAML(file, text)
	}
	nodes, jsonErr := parseJSON(file, text)
	if jsonErr == nil || extension(file.Name) == ".json" {
		return nodes, jsonErr
	}
	nodes, err := parseYAML(file, text)
	if err != nil && !strings.Contains(text, "\n---") && !strings.HasPrefix(extension(file.Name), ".y") {
		return nil, jsonErr
	}
	return nodes, err
}

func parseYAML(file File, text string) ([]*yaml.Node, error) {
	if offset := strings.IndexFunc(text, forbiddenInYAML); offset >= 0 {
		return nil, file.position(text, offset).errorf("YAML does not allow the control character %U", []rune(text[offset:])[0])
	}
	var nodes []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nodes, nil
		} else if err != nil {
			return nil, yamlError(file, text, err)
		}
		nodes = append(nodes, document.Content...)
	}
}

func forbiddenInYAML(r rune) bool {
	return unicode.IsControl(r) && r != '\n' && r != '\t' && r != '\u0085' || r == '\ufffe' || r == '\uffff'
}

func yamlError(file File, text string, err error) error {
	cause, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return Position{File: file.Name}.errorf("%w", err)
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	at := Position{File: file.Name, Line: min(max(cause.Mark.Line, 1), len(lines))}
	// For these the parser's own position is where it gave up, further down.
	if strings.Contains(cause.ContextMsg, "simple key") || strings.Contains(cause.Message, "unexpected end of stream") {
		at.Line = min(max(cause.ContextMark.Line, 1), at.Line)
	}
	switch line := lines[at.Line-1]; {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return at.errorf("this line is indented with a tab, and YAML allows only spaces")
	case strings.Contains(line, ":\u00a0"):
		return at.errorf("a no-break space follows the colon, as in text copied from a web page")
	case strings.HasPrefix(cause.Message, "unknown anchor"): // Its name may be a password.
		return at.errorf("unknown anchor: put a value that starts with * in quotes")
	case cause.ContextMsg != "" && cause.ContextMark.Line > 0 && cause.ContextMark.Line < at.Line:
		return at.errorf("%s, %s that starts on line %d", cause.Message, cause.ContextMsg, cause.ContextMark.Line)
	default:
		return at.errorf("%s", cause.Message)
	}
}

package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol/admin"
)

// format is the value of -o.
type format string

const (
	formatTable format = "table"
	formatJSON  format = "json"
	formatYAML  format = "yaml"
)

func (f *format) Set(text string) error {
	if text != string(formatTable) && text != string(formatJSON) && text != string(formatYAML) {
		return errors.New("use table, json or yaml")
	}
	*f = format(text)
	return nil
}

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

// printer is the only way to the terminal, and escapes all that it is given.
// Results go to stdout and notices to stderr.
type printer struct {
	stdout, stderr io.Writer
	format         format
	// status is the line at the foot of a terminal, which others are printed above.
	status   string
	writeErr error
}

func newPrinter(stdout, stderr io.Writer) *printer {
	return &printer{stdout: stdout, stderr: stderr, format: formatTable}
}

const eraseLine = "\r\x1b[K"

func (p *printer) write(to io.Writer, text string) {
	status := p.status
	p.setStatus("")
	if _, err := io.WriteString(to, text); err != nil && to == p.stdout {
		p.writeErr = err
	}
	p.setStatus(status)
}

func (p *printer) setStatus(line string) {
	if line != p.status {
		p.status = line
		_, _ = io.WriteString(p.stderr, eraseLine+escape(line))
	}
}

// linef prints one line of a result, unless the output is JSON or YAML.
func (p *printer) linef(format string, args ...any) {
	if p.format == formatTable {
		p.write(p.stdout, escape(fmt.Sprintf(format, args...))+"\n")
	}
}

// notef prints one line that is no part of the result.
func (p *printer) notef(format string, args ...any) {
	p.write(p.stderr, escape(fmt.Sprintf(format, args...))+"\n")
}

// data prints a result if the output is JSON or YAML.
func (p *printer) data(result any) {
	if p.format != formatTable {
		p.encode(p.format, result)
	}
}

func (p *printer) encode(as format, result any) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(result)
	encoded := buffer.Bytes()
	if err == nil && as == formatYAML {
		encoded, err = manifest.ToYAML(encoded)
	}
	if err != nil {
		p.writeErr = err
		return
	}
	// Both formats leave such characters only within double quotes, where an
	// escape stands for the same text.
	var out strings.Builder
	for _, r := range string(encoded) {
		if r != '\n' && isUnsafe(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	p.write(p.stdout, out.String())
}

// listOf gives items the API's shape of a list, with [] and never null.
func listOf[T any](items []T) admin.List[T] {
	return admin.List[T]{Items: append([]T{}, items...)}
}

// isUnsafe reports whether r can move the cursor, end a line or reorder text.
func isUnsafe(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// escape spells out the characters that a terminal would obey.
func escape(text string) string {
	var out strings.Builder
	for _, r := range text {
		if isUnsafe(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

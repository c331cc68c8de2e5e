package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/width"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/appbahn/tunnel/protocol/admin"
)

const (
	columnGap = 3
	// maxColumnWidth stops one long cell from pushing every row off the screen.
	maxColumnWidth = 100
)

// column is a heading and the way to fill the cells below it.
type column[T any] struct {
	heading string
	cell    func(T) string
}

// printList prints items in the chosen format. Plural names them when there are none.
func printList[T any](p *printer, plural string, items []T, columns []column[T]) {
	p.data(listOf(items))
	if len(items) == 0 && p.format == formatTable {
		p.notef("No %s found.", plural)
	}
	printTable(p, "", items, columns)
}

func printTable[T any](p *printer, indent string, items []T, columns []column[T]) {
	if len(items) == 0 || p.format != formatTable {
		return
	}
	rows := make([][]string, len(items)+1)
	for _, column := range columns {
		rows[0] = append(rows[0], column.heading)
		for i, item := range items {
			rows[i+1] = append(rows[i+1], cmp.Or(column.cell(item), "-"))
		}
	}
	p.align(indent, rows)
}

// property is one line of a description. One with no value is left out.
type property struct{ name, value string }

func (p *printer) properties(properties []property) {
	var rows [][]string
	for _, property := range properties {
		if property.value != "" {
			rows = append(rows, []string{property.name + ":", property.value})
		}
	}
	p.align("", rows)
}

// align prints rows of equal length in columns.
func (p *printer) align(indent string, rows [][]string) {
	widths := map[int]int{}
	for _, row := range rows {
		for i := range row {
			row[i] = escape(row[i])
			widths[i] = max(widths[i], min(displayWidth(row[i]), maxColumnWidth))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row[:len(row)-1] {
			line.WriteString(cell + strings.Repeat(" ", max(widths[i]-displayWidth(cell), 0)+columnGap))
		}
		p.linef("%s%s%s", indent, line.String(), row[len(row)-1])
	}
}

// displayWidth counts terminal cells: two for a wide character, none for an accent.
func displayWidth(text string) int {
	cells := 0
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			cells += 2
		default:
			cells++
		}
	}
	return cells
}

// newest gathers pages until it has limit items, or all of them if limit is 0.
func newest[T any](p *printer, limit uint16, list func(admin.Page) (*admin.List[T], error)) ([]T, error) {
	if limit == 0 {
		return admin.All(list)
	}
	var items []T
	for page := (admin.Page{}); ; {
		page.Size = min(int(limit)-len(items), admin.MaxPageSize)
		result, err := list(page)
		if err != nil {
			return nil, err
		}
		items, page.Token = append(items, result.Items...), result.NextPageToken
		if page.Token == "" {
			return items, nil
		}
		if len(items) >= int(limit) {
			p.notef("Showing the newest %d; --limit 0 shows all.", limit)
			return items, nil
		}
	}
}

func age(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return duration.HumanDuration(max(time.Since(t), 0))
}

// moment gives a time exactly and as an age.
func moment(t time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case time.Until(t) > time.Second:
		return fmt.Sprintf("%s (in %s)", timestamp(t), duration.HumanDuration(time.Until(t)))
	}
	return fmt.Sprintf("%s (%s ago)", timestamp(t), age(t))
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func formatLabels(set map[string]string) string { return labels.Set(set).String() }

func countOf(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// joinSet joins the parts that are not empty.
func joinSet(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

package tunnel

import (
	"fmt"
	"strings"
	"unicode"
)

// Verdict grades a [Finding].
type Verdict string

// With a warning the tunnel works, but less well than it could.
const (
	VerdictOK      Verdict = "ok"
	VerdictWarning Verdict = "warning"
	VerdictFailed  Verdict = "failed"
)

// Finding is the result of one of [Client.Diagnose]'s checks.
type Finding struct {
	// Check names the hop or property, such as "DNS" or "buffering".
	Check   string
	Verdict Verdict
	Detail  string
	// Remedy is empty when there is nothing to do.
	Remedy string
}

// String renders a line, and a second for the remedy. It is safe to print,
// whatever a server put in the detail.
func (f Finding) String() string {
	line := fmt.Sprintf("%-8s %-14s %s", f.Verdict, f.Check, printable(f.Detail))
	if f.Remedy != "" {
		line += fmt.Sprintf("\n%-23s %s", "", printable(f.Remedy))
	}
	return line
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

func passed(check, format string, args ...any) Finding {
	return Finding{Check: check, Verdict: VerdictOK, Detail: fmt.Sprintf(format, args...)}
}

func warned(check, detail, remedy string) Finding {
	return Finding{Check: check, Verdict: VerdictWarning, Detail: detail, Remedy: remedy}
}

func failed(check string, err error, remedy string) Finding {
	return Finding{Check: check, Verdict: VerdictFailed, Detail: err.Error(), Remedy: remedy}
}

package tunnel

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"time"
	"unicode"

	"github.com/appbahn/tunnel/operator/tunnel/internal/doctor"
)

// Diagnose checks the path to the platform hop by hop, and stops at the first
// failure. It registers nothing, writes no key and leaves a running operator's
// session alone. watch is how long to hold a test stream open, from 3 s to
// 2 minutes: a cap on response time shows only if it is shorter.
func (c *Client) Diagnose(ctx context.Context, watch time.Duration) iter.Seq[Finding] {
	config := doctor.Config{
		ClusterUID: c.config.ClusterUID, MaxUploadBytes: c.config.MaxUploadBytes, MaxFrameBytes: c.config.MaxFrameBytes,
		Watch: min(max(watch, 3*time.Second), 2*time.Minute),
	}
	return func(yield func(Finding) bool) {
		for f := range doctor.Run(ctx, config, c.link, c.platform, keyringStore{c.config.Keys}.Load) {
			if !yield(Finding{Check: f.Check, Verdict: Verdict(f.Verdict), Detail: f.Detail, Remedy: f.Remedy}) {
				return
			}
		}
	}
}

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

package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/appbahn/tunnel/protocol"
)

const (
	exitOK          = 0
	exitFailed      = 1
	exitUsage       = 2
	exitUnfinished  = 3
	exitUnreachable = 4
	exitDenied      = 5
	exitNotFound    = 6
	exitDifferent   = 7
	exitInterrupted = 130
)

const exitCodeHelp = `Exit codes:
  0    done
  1    failed in the cluster, or refused by the platform
  2    bad usage or a broken file; nothing was sent
  3    not finished in time; what was queued stays queued
  4    the platform cannot be reached
  5    the token is missing, refused, or only a viewer's
  6    no such cluster, object, command, rollout or token
  7    diff found differences
  130  interrupted; what was queued stays queued`

// exitError is an error with its own exit code.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

func exitf(code int, format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), code}
}

func badInput(err error) error { return exitError{err, exitUsage} }

// hintError is an error with a line that says what to do next.
type hintError struct {
	error
	hint string
}

func (e hintError) Unwrap() error { return e.error }

func withHint(err error, format string, args ...any) error {
	return hintError{err, fmt.Sprintf(format, args...)}
}

// errDifferent is a result and not a fault, so it is never printed.
var errDifferent = exitError{errors.New("there are differences"), exitDifferent}

// report prints err and returns its exit code.
func (a *app) report(ctx context.Context, err error) int {
	if errors.Is(err, errDifferent) {
		return exitDifferent
	}
	code, hint := a.classify(err)
	if hinted, ok := errors.AsType[hintError](err); ok {
		hint = hinted.hint
	}
	if ctx.Err() != nil {
		if code != exitUnfinished {
			err, hint = errors.New("interrupted"), ""
		}
		code = exitInterrupted
	}
	for _, cause := range causes(err) {
		a.notef("error: %v", cause)
	}
	if hint != "" {
		a.notef("%s", hint)
	}
	return code
}

// causes takes joined errors apart, since a line never holds a line break.
func causes(err error) []error {
	switch err := err.(type) { //nolint:errorlint // Only the outermost error may be taken apart.
	case exitError:
		return causes(err.error)
	case hintError:
		return causes(err.error)
	case *url.Error:
		return causes(err.Err)
	case interface{ Unwrap() []error }:
		var all []error
		for _, cause := range err.Unwrap() {
			all = append(all, causes(cause)...)
		}
		return all
	}
	return []error{err}
}

func (a *app) classify(err error) (code int, hint string) {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code, ""
	}
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return a.classifyProblem(problem)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return exitUnreachable, "If the platform has a private CA, name it with --ca-file."
	}
	if _, ok := errors.AsType[*url.Error](err); !ok {
		return exitFailed, ""
	}
	if a.settings.url == a.process.LocalURL {
		return exitUnreachable, "Start `appbahn-platform serve`, or name another platform with `appbahnctl login URL`."
	}
	return exitUnreachable, ""
}

func (a *app) classifyProblem(problem *protocol.Problem) (code int, hint string) {
	switch {
	case problem.Code == protocol.CodeUnauthenticated:
		return exitDenied, "The token came from " + a.settings.tokenOrigin + "."
	case problem.Code == protocol.CodeForbidden:
		return exitDenied, ""
	case problem.Code == protocol.CodeNotFound, problem.Code == protocol.CodeCommandNotFound:
		return exitNotFound, ""
	case problem.Status == http.StatusRequestEntityTooLarge && problem.Code == "":
		return exitFailed, "A proxy in front of the platform limits the size of requests."
	case problem.Code == "", problem.Code == protocol.CodeNoSuchRoute:
		return exitUnreachable, "Check that " + a.settings.url + " is the platform's address, with its scheme and any path prefix."
	case problem.Code == protocol.CodeUnavailable:
		return exitUnreachable, ""
	}
	return exitFailed, ""
}

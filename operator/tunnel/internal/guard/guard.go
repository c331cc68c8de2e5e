// Package guard keeps a panic in an embedder's code from ending the process.
package guard

import (
	"fmt"
	"log/slog"
	"runtime/debug"
)

// Call returns what call returns. It logs a panic with its stack, and returns
// it as an error.
func Call[T any](log *slog.Logger, call func() (T, error)) (value T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			log.Error("recovered from a panic", "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return call()
}

// Package envflag lets environment variables set command-line flags. It is the
// one rule for all three programs: a typed flag wins, and an empty variable
// counts as unset. It is here because they share no other module.
package envflag

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

const annotation = "variable"

// Bind lets the variable set the flag, and names it in the flag's help.
func Bind(flag *pflag.Flag, variable string) {
	flag.Usage += " [$" + variable + "]"
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[annotation] = []string{variable}
}

// Name returns the usual variable of a flag: PREFIX_LOG_LEVEL for log-level.
func Name(prefix, flag string) string {
	return prefix + "_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Load gives each bound flag that was not typed the value of its variable,
// without the space around it. [pflag.Flag.Changed] stays false for those.
// The error names every variable that was refused, and their flags keep their defaults.
func Load(flags *pflag.FlagSet, getenv func(string) string) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, variable := range flag.Annotations[annotation] {
			// A value pasted from a file or a Secret often ends in a line break.
			text := strings.TrimSpace(getenv(variable))
			if text == "" || flag.Changed {
				continue
			}
			if err := flag.Value.Set(text); err != nil {
				errs = append(errs, fmt.Errorf("%s is %q: %w", variable, text, explain(err)))
				_ = flag.Value.Set(flag.DefValue) // pflag has left a zero, which later checks would blame.
			}
		}
	})
	return errors.Join(errs...)
}

// explain says what a number or a duration must look like, where pflag would
// quote the standard library's parser.
func explain(err error) error {
	if _, ok := errors.AsType[*strconv.NumError](err); ok {
		return errors.New("it must be a whole number")
	}
	if strings.HasPrefix(err.Error(), "time: ") {
		return errors.New("it must be a duration such as 15s or 168h")
	}
	return err
}

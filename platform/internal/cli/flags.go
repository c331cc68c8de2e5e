package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
)

const day = 24 * time.Hour

// durationFlag is a duration that is never negative and may start with days.
type durationFlag time.Duration

var leadingDays = regexp.MustCompile(`^([0-9]{1,4})d(.*)$`)

func (d *durationFlag) Set(text string) error {
	var days int
	if match := leadingDays.FindStringSubmatch(text); match != nil {
		days, _ = strconv.Atoi(match[1])
		text = "0s" + match[2]
	}
	rest, err := time.ParseDuration(text)
	total := time.Duration(days)*day + rest
	if err != nil || total < 0 {
		return errors.New("use a duration such as 30s, 5m, 12h or 7d")
	}
	*d = durationFlag(total)
	return nil
}

func (d *durationFlag) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (*durationFlag) Type() string { return "duration" }

// seconds rounds up, since 0 would mean no limit.
func (d *durationFlag) seconds() int64 {
	whole := int64(time.Duration(*d) / time.Second)
	if time.Duration(*d)%time.Second != 0 {
		whole++
	}
	return whole
}

// choiceFlag takes one of a fixed set of words, in any letter case.
type choiceFlag[T ~string] struct {
	value   *T
	choices []T
}

func addChoice[T ~string](cmd *cobra.Command, value *T, name, usage string, choices ...T) {
	flag := choiceFlag[T]{value, choices}
	cmd.Flags().Var(flag, name, usage+": "+strings.Join(flag.words(), ", "))
	completeFlag(cmd, name, oneOf(flag.words()...))
}

func (f choiceFlag[T]) words() []string {
	words := make([]string, len(f.choices))
	for i, choice := range f.choices {
		words[i] = strings.ToLower(string(choice))
	}
	return words
}

func (f choiceFlag[T]) Set(text string) error {
	for _, choice := range f.choices {
		if strings.EqualFold(string(choice), text) {
			*f.value = choice
			return nil
		}
	}
	return fmt.Errorf("use one of %s", strings.Join(f.words(), ", "))
}

func (f choiceFlag[T]) String() string { return string(*f.value) }
func (choiceFlag[T]) Type() string     { return "string" }

// parseLabels reads key=value pairs by the rules of Kubernetes.
func parseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(strings.TrimSpace(pair), "=")
		if !ok {
			return nil, exitf(exitUsage, "the label %q is not of the form key=value", pair)
		}
		if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(faults) > 0 {
			return nil, exitf(exitUsage, "the label %q is invalid: %s", pair, faults[0])
		}
		if earlier, twice := labels[key]; twice && earlier != value {
			return nil, exitf(exitUsage, "the label %q is given twice", key)
		}
		labels[key] = value
	}
	return labels, nil
}

func addLimitFlag(cmd *cobra.Command) *uint16 {
	return cmd.Flags().Uint16("limit", 100, "show at most this many; 0 shows all")
}

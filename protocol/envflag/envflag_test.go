package envflag_test

import (
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol/envflag"
)

type settings struct {
	name, unbound string
	count         int
	maxWait       time.Duration
}

func load(t *testing.T, env map[string]string, args ...string) (settings, *pflag.FlagSet, error) {
	var s settings
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&s.name, "name", "default", "a name")
	flags.IntVar(&s.count, "count", 1, "")
	flags.DurationVar(&s.maxWait, "max-wait", time.Second, "")
	flags.VisitAll(func(flag *pflag.Flag) { envflag.Bind(flag, envflag.Name("APP", flag.Name)) })
	flags.StringVar(&s.unbound, "unbound", "", "")
	require.NoError(t, flags.Parse(args))
	err := envflag.Load(flags, func(variable string) string { return env[variable] })
	return s, flags, err
}

func TestAFlagWinsOverItsVariableAndThatOverTheDefault(t *testing.T) {
	env := map[string]string{"APP_NAME": " \n", "APP_COUNT": "not read", "APP_MAX_WAIT": "2m\r\n", "APP_UNBOUND": "x"}
	s, flags, err := load(t, env, "--count=3")
	require.NoError(t, err)
	require.Equal(t, settings{name: "default", count: 3, maxWait: 2 * time.Minute}, s)
	require.False(t, flags.Changed("max-wait"))
	require.Contains(t, flags.FlagUsages(), "a name [$APP_NAME]")
}

func TestEveryBadVariableIsNamed(t *testing.T) {
	_, _, err := load(t, map[string]string{"APP_COUNT": "4MiB", "APP_MAX_WAIT": "7 days"})
	require.EqualError(t, err, `APP_COUNT is "4MiB": it must be a whole number`+"\n"+
		`APP_MAX_WAIT is "7 days": it must be a duration such as 15s or 168h`)
}

package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/appbahn/tunnel/protocol/envflag"
)

const (
	defaultTimeout  = 5 * time.Minute
	defaultRetryFor = 30 * time.Second
)

// settings come from flags, else from variables, else from the config file.
type settings struct {
	url, token, tokenFile, caFile string
	cluster, configPath           string
	timeout, retryFor             time.Duration

	// tokenOrigin says where the token came from, for when it is refused.
	tokenOrigin string
	// clusterFlag is false for a cluster that is only a default.
	clusterFlag bool
	// These too are false for a value from a variable.
	urlFlag, caFlag, configFlag, timeoutFlag bool
	// These hold for a flag or a variable.
	timeoutSet, retrySet bool
}

func variableOf(flag string) string { return envflag.Name("APPBAHN", flag) }

func (a *app) addGlobalFlags(root *cobra.Command) {
	s, flags := &a.settings, root.PersistentFlags()
	s.timeout, s.retryFor = defaultTimeout, defaultRetryFor
	flags.StringVar(&s.url, "url", "", "the platform's address, by default "+LocalURL)
	flags.StringVar(&s.token, "token", "", "an admin token")
	flags.StringVar(&s.tokenFile, "token-file", "", "a file that holds an admin token, or - for stdin")
	flags.StringVar(&s.caFile, "ca-file", "", "a PEM file with the platform's CA")
	flags.StringVarP(&s.cluster, "cluster", "c", "", "the cluster, by default the only approved one")
	flags.StringVar(&s.configPath, "config", "", "the config file that login writes")
	flags.Var((*durationFlag)(&s.timeout), "timeout", "how long to wait for a result, or for the platform's reply; 0 is for ever")
	flags.Var((*durationFlag)(&s.retryFor), "retry-for", "how long to retry while the platform is away")
	flags.VarP(&a.format, "output", "o", "table, json or yaml")
	flags.VisitAll(func(flag *pflag.Flag) { envflag.Bind(flag, variableOf(flag.Name)) })
	completeFlag(root, "cluster", a.completeClusters)
	completeFlag(root, "output", oneOf(string(formatTable), string(formatJSON), string(formatYAML)))
}

func (a *app) loadSettings(flags *pflag.FlagSet) error {
	s := &a.settings
	s.clusterFlag, s.urlFlag, s.caFlag = flags.Changed("cluster"), flags.Changed("url"), flags.Changed("ca-file")
	s.configFlag, s.timeoutFlag = flags.Changed("config"), flags.Changed("timeout")
	tokenFlag := flags.Changed("token") || flags.Changed("token-file")
	var problems []error
	flags.VisitAll(func(flag *pflag.Flag) {
		// An unset shell variable must not widen a change, or move it elsewhere.
		if flag.Changed && flag.Value.Type() == "string" && strings.TrimSpace(flag.Value.String()) == "" {
			problems = append(problems, fmt.Errorf("--%s is empty", flag.Name))
		}
	})
	getenv := func(variable string) string {
		// Either flag for the token hides both of its variables.
		if tokenFlag && strings.HasPrefix(variable, variableOf("token")) {
			return ""
		}
		return strings.TrimSpace(a.process.Getenv(variable))
	}
	problems = append(problems, envflag.Load(flags, getenv))
	s.timeoutSet = s.timeoutFlag || getenv(variableOf("timeout")) != ""
	s.retrySet = flags.Changed("retry-for") || getenv(variableOf("retry-for")) != ""
	s.url = strings.TrimRight(s.url, "/")
	if s.tokenOrigin = variableOf("token"); tokenFlag {
		s.tokenOrigin = "--token"
	}
	return errors.Join(problems...)
}

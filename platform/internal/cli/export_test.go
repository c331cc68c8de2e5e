package cli

import (
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/appbahn/tunnel/platform/internal/cli/output"
)

// Verb is one leaf of the command tree.
type Verb struct {
	Name, Use string
	// HasRules is true if somebody has decided what the shared flags mean to it.
	HasRules bool
}

// Tree returns every verb, and the names of the flags that they share.
func Tree() (verbs []Verb, sharedFlags []string) {
	process := Process{Getenv: func(string) string { return "" }}
	out := output.New(io.Discard, io.Discard)
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		cmd.PersistentFlags().VisitAll(func(flag *pflag.Flag) { sharedFlags = append(sharedFlags, flag.Name) })
		if !cmd.HasSubCommands() {
			_, _, listed := clusterRuleOf(cmd)
			verbs = append(verbs, Verb{Name: verbName(cmd), Use: cmd.Use, HasRules: listed})
		}
		for _, child := range cmd.Commands() {
			walk(child)
		}
	}
	walk(rootCommand(process, newGlobals(process, out), out))
	return verbs, sharedFlags
}

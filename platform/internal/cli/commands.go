package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) commandsCommand() *cobra.Command {
	cmd := group("commands", "Look at a cluster's queue and its history, and cancel commands",
		a.commandsListCommand(), a.commandsGetCommand(), a.commandsCancelCommand(), a.commandsSendCommand())
	cmd.Aliases = []string{"command"}
	return cmd
}

func (a *app) commandsListCommand() *cobra.Command {
	var limit *uint16
	filter := admin.CommandFilter{NewestFirst: true}
	cmd := a.listVerb("List a cluster's commands, newest first", func(ctx context.Context) error {
		cluster, err := a.cluster(ctx)
		if err != nil {
			return err
		}
		commands, err := newest(a.printer, *limit, func(page admin.Page) (*admin.List[admin.Command], error) {
			return a.client.ListCommands(ctx, cluster.Name, filter, page)
		})
		if err != nil {
			return err
		}
		printList(a.printer, "commands", commands, []column[admin.Command]{
			{"ID", func(c admin.Command) string { return c.CorrelationID }},
			{"TYPE", func(c admin.Command) string { return string(c.Type) }},
			{"STATE", func(c admin.Command) string { return string(c.State) }},
			{"AGE", func(c admin.Command) string { return age(c.CreatedAt) }},
			{"OBJECTS", func(c admin.Command) string { return c.Summary }},
			{"RESULT", func(c admin.Command) string { return result(&c) }},
		})
		if state, until := obstacle(cluster); state != "" && cluster.QueueDepth > 0 {
			a.notef("The %s; its unfinished commands stay queued until %s.", state, until)
		}
		return nil
	})
	limit = addLimitFlag(cmd)
	cmd.Flags().BoolVar(&filter.Unfinished, "unfinished", false, "only queued and delivered commands")
	addChoice(cmd, &filter.State, "state", "only commands in this state", admin.StateQueued, admin.StateDelivered,
		admin.StateSucceeded, admin.StateFailed, admin.StateExpired, admin.StateCancelled)
	return cmd
}

func (a *app) commandsGetCommand() *cobra.Command {
	var waitFlag, waitReady bool
	cmd := &cobra.Command{
		Use: "get ID", Short: "Show a command and its result",
		Args: arguments(1, 1), ValidArgsFunction: firstArgument(a.completeCommands),
		RunE: a.online(func(ctx context.Context, args []string) error {
			command, err := a.client.GetCommand(ctx, args[0], 0)
			if err != nil {
				return err
			}
			if waitReady {
				if err := requireApply("command "+command.CorrelationID, command.Type); err != nil {
					return err
				}
			}
			if !command.State.Final() {
				cluster, err := a.client.GetCluster(ctx, command.ClusterName)
				if err != nil {
					return err
				}
				a.noteQueued(cluster)
			}
			report := &commandReport{Command: command}
			defer a.printCommand(report)
			if !waitFlag && !waitReady {
				return nil
			}
			wait, stop := a.waiting(ctx)
			defer stop()
			if err := a.await(wait, command); err != nil {
				return err
			}
			if err := a.verdict(wait, command); err != nil || !waitReady {
				return err
			}
			verdicts, err := a.awaitReady(wait, []admin.Command{*command})
			report.Readiness = &verdicts[0]
			return err
		}),
	}
	cmd.Flags().BoolVar(&waitFlag, "wait", false, "wait until the command is final, and exit as apply would")
	addWaitReadyFlag(cmd, &waitReady)
	return cmd
}

// commandReport is a command, with the verdict on it after --wait-ready.
type commandReport struct {
	*admin.Command
	Readiness *admin.ChangeReadiness `json:"readiness,omitempty"`
}

func (a *app) printCommand(report *commandReport) {
	a.data(report)
	c := report.Command
	a.properties([]property{
		{"ID", c.CorrelationID},
		{"Cluster", c.ClusterName},
		{"Type", string(c.Type)},
		{"Objects", c.Summary},
		{"Sequence", strconv.FormatInt(c.Sequence, 10)},
		{"State", string(c.State)},
		{"Result", result(c)},
		{"Sent by", c.Actor},
		{"Rollout", c.RolloutID},
		{"Created", moment(c.CreatedAt)},
		{"Expires", moment(c.ExpiresAt)},
		{"Finished", moment(c.FinishedAt)},
	})
	results := objectResults(c)
	printSection(a.printer, "Results", results, []column[protocol.ObjectResult]{
		{"OBJECT", func(r protocol.ObjectResult) string { return r.String() }},
		{"OUTCOME", func(r protocol.ObjectResult) string { return string(r.Outcome) }},
		{"MESSAGE", func(r protocol.ObjectResult) string { return joinSet(": ", string(r.Status), r.Message) }},
	})
	if len(results) == 0 && c.Response != nil {
		a.section("Answer", c.Response.Payload)
	}
}

func (a *app) commandsSendCommand() *cobra.Command {
	var (
		path string
		d    delivery
	)
	cmd := &cobra.Command{
		Use:     "send TYPE [-f PAYLOAD]",
		Short:   "Send a command of your own type",
		Example: "  appbahnctl commands send acme.example/backup -f payload.yaml",
		Args:    arguments(1, 1),
		RunE: a.online(func(ctx context.Context, args []string) (err error) {
			request := admin.CommandRequest{Type: protocol.CommandType(args[0])}
			if path != "" {
				if request.Payload, err = parseFile(a, path, manifest.ParseOpaque); err != nil {
					return err
				}
			}
			return a.send(ctx, d, request, nil)
		}),
	}
	cmd.Flags().StringVarP(&path, "filename", "f", "", "a YAML or JSON file with the payload, or - for stdin")
	d.addFlags(cmd)
	return cmd
}

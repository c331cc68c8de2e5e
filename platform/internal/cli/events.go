package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (a *app) eventsCommand() *cobra.Command {
	return historyCommand(a, &cobra.Command{
		Use:     "events [KIND [NAME]]",
		Short:   "List condition changes and warnings, newest first",
		Example: "  appbahnctl events app web -n shop",
	}, history[admin.Event]{
		list:    (*admin.Client).ListEvents,
		object:  func(e admin.Event) protocol.ObjectRef { return e.Object },
		columns: eventColumns(),
	})
}

func eventColumns() []column[admin.Event] {
	return []column[admin.Event]{
		{"LAST SEEN", func(e admin.Event) string { return age(e.LastSeenAt) }},
		{"TYPE", func(e admin.Event) string { return string(e.Severity) }},
		{"REASON", func(e admin.Event) string { return e.Reason }},
		{"OBJECT", func(e admin.Event) string { return e.Object.String() }},
		{"COUNT", func(e admin.Event) string { return strconv.FormatInt(e.Count, 10) }},
		{"MESSAGE", func(e admin.Event) string { return e.Message }},
	}
}

func (a *app) admissionsCommand() *cobra.Command {
	return historyCommand(a, &cobra.Command{
		Use:     "admissions [KIND [NAME]]",
		Short:   "List the writes that a cluster's policy allowed or denied, newest first",
		Example: "  appbahnctl admissions -n shop",
	}, history[admin.Admission]{
		list:   (*admin.Client).ListAdmissions,
		object: func(d admin.Admission) protocol.ObjectRef { return d.Object },
		columns: []column[admin.Admission]{
			{"TIME", func(d admin.Admission) string { return timestamp(d.Time) }},
			{"DECISION", decision},
			{"OPERATION", func(d admin.Admission) string { return d.Operation }},
			{"OBJECT", func(d admin.Admission) string { return d.Object.String() }},
			{"USER", func(d admin.Admission) string { return d.User }},
			{"REASON", func(d admin.Admission) string { return d.Reason }},
		},
	})
}

func decision(admission admin.Admission) string {
	if admission.Allowed {
		return "allowed"
	}
	return "denied"
}

// history is a list of what happened to a cluster's objects.
type history[T any] struct {
	list    func(*admin.Client, context.Context, string, admin.ObjectFilter, admin.Page) (*admin.List[T], error)
	object  func(T) protocol.ObjectRef
	columns []column[T]
}

func historyCommand[T any](a *app, cmd *cobra.Command, h history[T]) *cobra.Command {
	var namespace string
	addNamespaceFlags(cmd, &namespace)
	limit := addLimitFlag(cmd)
	cmd.Args, cmd.ValidArgsFunction = arguments(0, 2), a.completeObjects
	cmd.RunE = a.online(func(ctx context.Context, args []string) error {
		query, err := parseObjectQuery(args, namespace)
		if err != nil {
			return err
		}
		cluster, err := a.cluster(ctx)
		if err != nil {
			return err
		}
		items, err := search(query, h.object, func(filter admin.ObjectFilter) ([]T, error) {
			return newest(a.printer, *limit, func(page admin.Page) (*admin.List[T], error) {
				return h.list(a.client, ctx, cluster.Name, filter, page)
			})
		})
		if err != nil {
			return err
		}
		a.noteStale(cluster)
		printList(a.printer, cmd.Name(), items, h.columns)
		return nil
	})
	return cmd
}

package cli

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/output"
	"github.com/appbahn/tunnel/platform/internal/cli/query"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// history is a list of what happened to a cluster's objects: events, or admissions.
type history[T comparable] struct {
	// plural is also the name of the verb, and short and example are its help.
	plural, short, example string

	list    func(*admin.Client, context.Context, string, admin.ObjectFilter, admin.Page) (*admin.List[T], error)
	object  func(T) protocol.ObjectRef
	time    func(T) time.Time
	columns []output.Column[T]
}

var eventHistory = history[admin.Event]{
	plural:  "events",
	short:   "List condition changes and warnings, newest first",
	example: "  appbahnctl events app web -n shop",
	list:    (*admin.Client).ListEvents,
	object:  func(e admin.Event) protocol.ObjectRef { return e.Object },
	time:    func(e admin.Event) time.Time { return e.LastSeenAt },
	columns: []output.Column[admin.Event]{
		output.Col("LAST SEEN", func(e admin.Event) string { return output.Age(e.LastSeenAt) }),
		output.Col("TYPE", func(e admin.Event) string { return string(e.Severity) }),
		output.Col("REASON", func(e admin.Event) string { return e.Reason }),
		output.Col("OBJECT", func(e admin.Event) string { return e.Object.String() }),
		output.Col("COUNT", func(e admin.Event) string { return strconv.FormatInt(e.Count, 10) }),
		output.Col("MESSAGE", func(e admin.Event) string { return e.Message }),
	},
}

var admissionHistory = history[admin.Admission]{
	plural:  "admissions",
	short:   "List the writes that a cluster's policy allowed or denied, newest first",
	example: "  appbahnctl admissions -n shop",
	list:    (*admin.Client).ListAdmissions,
	object:  func(a admin.Admission) protocol.ObjectRef { return a.Object },
	time:    func(a admin.Admission) time.Time { return a.Time },
	columns: []output.Column[admin.Admission]{
		output.Col("TIME", func(a admin.Admission) string { return output.Timestamp(a.Time) }),
		output.Col("DECISION", decision),
		output.Col("OPERATION", func(a admin.Admission) string { return a.Operation }),
		output.Col("OBJECT", func(a admin.Admission) string { return a.Object.String() }),
		output.Col("USER", func(a admin.Admission) string { return a.User }),
		output.Col("REASON", func(a admin.Admission) string { return a.Reason }),
	},
}

func decision(admission admin.Admission) string {
	if admission.Allowed {
		return "allowed"
	}
	return "denied"
}

func (h history[T]) command(g *globals, out *output.Printer) *cobra.Command {
	var limit uint16
	cmd := &cobra.Command{
		Use: h.plural + " [KIND[,KIND...] [NAME...] | KIND/NAME...]", Short: h.short, Example: h.example,
		Args: arguments(0, anyNumber),
	}
	addLimitFlag(cmd, &limit)
	return queryVerb(g, cmd, func(ctx context.Context, s session, queries []query.Query) error {
		index, err := s.clusters.index(ctx, queries)
		if err != nil {
			return err
		}
		return h.print(ctx, s.client, out, index, queries, cmp.Or(int(limit), math.MaxInt32-1))
	})
}

// print merges the items of all the queries, and prints the newest up to limit.
func (h history[T]) print(ctx context.Context, client *admin.Client, out *output.Printer, index *query.Index, queries []query.Query, limit int) error {
	var items []T
	var errs []error
	for _, q := range queries {
		// One more than the limit tells whether any are left out.
		found, err := query.Search(index, q, func(filter admin.ObjectFilter, inGroup func(string) bool) ([]T, error) {
			return h.newest(ctx, client, index.Cluster.Name, filter, limit+1, inGroup)
		})
		if err != nil {
			return err
		}
		items = append(items, found...)
		if len(found) > 0 {
			continue
		}
		if err := index.Explain(q); err != nil {
			errs = append(errs, err)
		}
	}
	items = query.Distinct(items, func(item T) T { return item })
	slices.SortStableFunc(items, func(a, b T) int { return h.time(b).Compare(h.time(a)) })
	if len(items) > limit {
		items = items[:limit]
		out.Notef(limitNote, limit)
	}
	noteStale(out, index.Cluster)
	if len(items) > 0 || len(errs) == 0 {
		output.List(out, h.plural, items, h.columns...)
	}
	return query.JoinErrors(errs)
}

// newest returns up to limit of a filter's items whose API group passes inGroup.
func (h history[T]) newest(ctx context.Context, client *admin.Client, cluster string, filter admin.ObjectFilter, limit int, inGroup func(string) bool) ([]T, error) {
	items, _, err := firstItems(limit, func(page admin.Page) (*admin.List[T], error) {
		result, err := h.list(client, ctx, cluster, filter, page)
		if err == nil {
			result.Items = slices.DeleteFunc(result.Items, func(item T) bool { return !inGroup(h.object(item).Group()) })
		}
		return result, err
	})
	return items, err
}

package cli

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol/admin"
)

const describedEvents = 20

// description is an object with its recent events.
type description struct {
	mirrored
	Events []admin.Event `json:"events"`
}

type condition struct {
	Type, Status, Reason, Message string
	LastTransitionTime            time.Time
}

func (a *app) describeCommand() *cobra.Command {
	var namespace string
	cmd := &cobra.Command{
		Use:               "describe (KIND[,KIND...] [NAME...] | KIND/NAME...)",
		Short:             "Show objects with their conditions and events",
		Example:           "  appbahnctl describe app web -n shop",
		Args:              arguments(1, anyNumber),
		ValidArgsFunction: a.completeObjects,
		RunE: a.online(func(ctx context.Context, args []string) error {
			queries, err := parseObjectQueries(args, namespace)
			if err != nil {
				return err
			}
			return a.describeAll(ctx, queries)
		}),
	}
	addNamespaceFlags(cmd, &namespace)
	return cmd
}

func (a *app) describeAll(ctx context.Context, queries []objectQuery) error {
	index, err := a.oneCluster(ctx, queries)
	if err != nil {
		return err
	}
	var resources []admin.Resource
	var faults []error
	for _, query := range queries {
		found, err := a.findResources(ctx, index, query)
		switch {
		case err != nil:
			return err
		case len(found) == 0:
			faults = append(faults, index.whyNone(query))
		case len(found) > 1 && query.name != "":
			faults = append(faults, ambiguous(found[0], found[1]))
		default:
			resources = append(resources, found...)
		}
	}
	resources = distinct(resources, refOf)
	descriptions := make([]description, len(resources))
	for i, resource := range resources {
		filter := admin.ObjectFilter{Kind: resource.Kind, Namespace: resource.Namespace, Name: resource.Name}
		events, err := eventHistory().newest(ctx, a.client, index.cluster.Name, filter, describedEvents, func(group string) bool {
			return group == refOf(resource).Group()
		})
		if err != nil {
			return err
		}
		descriptions[i] = description{mirrored{index.cluster.Name, resource}, listOf(events).Items}
	}
	a.noteBroken(index, resources)
	a.noteStale(index.cluster)
	switch {
	case len(descriptions) == 1 && len(queries) == 1:
		a.data(descriptions[0])
	case len(descriptions) > 0:
		a.data(listOf(descriptions))
	}
	for i, d := range descriptions {
		if i > 0 {
			a.linef("")
		}
		a.describe(d)
	}
	return joinFaults(faults)
}

func (a *app) describe(d description) {
	var object struct {
		Metadata   struct{ Labels map[string]string }
		Spec, Data json.RawMessage
		Status     map[string]json.RawMessage
	}
	var conditions []condition
	// A kind whose fields have other shapes is shown without them.
	_ = json.Unmarshal(d.Resource.Resource, &object)
	if json.Unmarshal(object.Status["conditions"], &conditions) == nil {
		delete(object.Status, "conditions")
	}
	a.properties([]property{
		{"Name", d.Name},
		{"Namespace", d.Namespace},
		{"Kind", d.Kind + " (" + d.APIVersion + ")"},
		{"Cluster", d.ClusterName},
		{"Labels", formatLabels(object.Metadata.Labels)},
		{"Readiness", joinSet(": ", readiness(d.Resource), d.ReadinessMessage)},
		{"Reported", moment(d.ObservedAt)},
	})
	if d.Truncated {
		a.notef("The object was too large to report whole; only its identity and status are known.")
	}
	status, _ := json.Marshal(object.Status)
	a.section("Spec", object.Spec)
	a.section("Data", object.Data)
	a.section("Status", status)
	printSection(a.printer, "Conditions", conditions, []column[condition]{
		{"TYPE", func(c condition) string { return c.Type }},
		{"STATUS", func(c condition) string { return c.Status }},
		{"REASON", func(c condition) string { return c.Reason }},
		{"AGE", func(c condition) string { return age(c.LastTransitionTime) }},
		{"MESSAGE", func(c condition) string { return c.Message }},
	})
	printSection(a.printer, "Events", d.Events, slices.DeleteFunc(eventColumns(), func(c column[admin.Event]) bool {
		return c.heading == "OBJECT"
	}))
}

// section prints JSON as indented YAML under a title, unless it is empty.
func (p *printer) section(title string, content json.RawMessage) {
	if slices.Contains([]string{"", "null", "{}"}, string(content)) {
		return
	}
	text, err := manifest.ToYAML(content)
	if err != nil {
		text = content
	}
	p.linef("%s:", title)
	for line := range strings.Lines(string(text)) {
		p.linef("  %s", strings.TrimSuffix(line, "\n"))
	}
}

func printSection[T any](p *printer, title string, items []T, columns []column[T]) {
	if len(items) > 0 {
		p.linef("%s:", title)
		printTable(p, "  ", items, columns)
	}
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/appbahn/tunnel/platform/internal/manifest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// maxExplained bounds the objects for which a failed wait gives the reason.
const maxExplained = 20

// explainTimeout bounds the look-up of their warnings.
const explainTimeout = 10 * time.Second

// awaited is an applied object that is not ready yet.
type awaited struct {
	protocol.ObjectResult
	cluster string
	label   string
	reason  string
	failed  bool
	ready   bool
}

// awaitReady waits until the mirror shows every applied object as ready.
func (a *app) awaitReady(wait context.Context, commands []admin.Command, objects []manifest.Object, many bool) error {
	pending, err := a.appliedObjects(wait, commands, objects)
	if err != nil && wait.Err() != nil {
		return exitf(exitUnfinished, "%s: applied, but the status could not be read", a.gaveUp(wait))
	}
	if err != nil {
		return err
	}
	for _, object := range pending {
		if object.label = object.String(); many {
			object.label = object.cluster + ": " + object.label
		}
	}
	_, err = poll(wait, func() (bool, error) {
		err := a.checkReadiness(wait, pending)
		pending = slices.DeleteFunc(pending, func(object *awaited) bool { return object.ready })
		return err == nil && !slices.ContainsFunc(pending, func(object *awaited) bool { return !object.failed }), err
	})
	if err != nil {
		return err
	}
	return a.explainUnready(wait, pending)
}

func (a *app) appliedObjects(wait context.Context, commands []admin.Command, objects []manifest.Object) ([]*awaited, error) {
	byCluster := map[string][]protocol.ObjectResult{}
	var clusters []string
	for _, command := range commands {
		if _, seen := byCluster[command.ClusterName]; !seen {
			clusters = append(clusters, command.ClusterName)
		}
		byCluster[command.ClusterName] = append(byCluster[command.ClusterName], objectResults(&command)...)
	}
	var pending []*awaited
	for _, cluster := range clusters {
		results := byCluster[cluster]
		if len(results) < len(objects) {
			// With no generations to go by, only a mirror that is newer than the
			// apply can tell the new status from the old.
			if err := a.refreshMirror(wait, cluster); err != nil {
				return nil, err
			}
			results = nil
			for _, object := range objects {
				object.Ref.UID = ""
				results = append(results, protocol.ObjectResult{ObjectRef: object.Ref})
			}
		}
		for _, result := range results {
			pending = append(pending, &awaited{ObjectResult: result, cluster: cluster})
		}
	}
	return pending, nil
}

// checkReadiness reads the mirror once for each cluster, kind and namespace.
func (a *app) checkReadiness(wait context.Context, pending []*awaited) error {
	type scope struct{ cluster, kind, namespace string }
	sizes := map[scope]int{}
	for _, object := range pending {
		sizes[scope{object.cluster, object.Kind, object.Namespace}]++
	}
	mirrors := map[scope]map[string][]admin.Resource{}
	for _, object := range pending {
		key := scope{object.cluster, object.Kind, object.Namespace}
		if _, read := mirrors[key]; !read {
			filter := admin.ObjectFilter{Kind: key.kind, Namespace: key.namespace}
			if sizes[key] == 1 {
				filter.Name = object.Name
			}
			resources, err := a.listResources(wait, key.cluster, filter)
			if err != nil {
				return err
			}
			mirrors[key] = map[string][]admin.Resource{}
			for _, resource := range resources {
				mirrors[key][resource.Name] = append(mirrors[key][resource.Name], resource)
			}
		}
		a.judge(object, mirrors[key][object.Name])
	}
	return nil
}

// judge gets the mirrored objects of that kind and name.
func (a *app) judge(object *awaited, mirror []admin.Resource) {
	index := slices.IndexFunc(mirror, shows(object.ObjectResult))
	if index < 0 {
		object.reason = "the cluster has not reported this change yet"
		return
	}
	resource := mirror[index]
	reason := joinSet(": ", string(resource.Readiness), resource.ReadinessMessage)
	if resource.Stale {
		reason = "its cluster is offline, so its status is stale; it was " + reason
	}
	object.ready = !resource.Stale && resource.Readiness == admin.ReadinessReady
	object.failed = !resource.Stale && resource.Readiness == admin.ReadinessFailed
	if object.ready {
		a.linef("%s ready", object.label)
	} else if reason != object.reason && !object.failed {
		a.notef("Waiting for %s: %s", object.label, reason)
	}
	object.reason = reason
}

func (a *app) explainUnready(wait context.Context, unready []*awaited) error {
	if len(unready) == 0 {
		return nil
	}
	// The wait may be over, and the warnings are worth a moment more.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(wait), explainTimeout)
	defer cancel()
	var reasons []error
	for _, object := range unready[:min(len(unready), maxExplained)] {
		reasons = append(reasons, fmt.Errorf("%s is not ready: %s", object.label,
			joinSet("; last warning: ", cmp.Or(object.reason, "its status could not be read"), a.lastWarning(ctx, object))))
	}
	code, summary := exitFailed, "applied, but not ready"
	if !slices.ContainsFunc(unready, func(object *awaited) bool { return object.failed }) {
		code, summary = exitUnfinished, a.gaveUp(wait)+": "+summary
	}
	return exitError{errors.Join(append(reasons, fmt.Errorf("%s: %s", summary, countOf(len(unready), "object")))...), code}
}

func (a *app) lastWarning(ctx context.Context, object *awaited) string {
	filter := admin.ObjectFilter{Kind: object.Kind, Namespace: object.Namespace, Name: object.Name}
	events, err := a.client.ListEvents(ctx, object.cluster, filter, admin.Page{})
	if err != nil {
		return ""
	}
	for _, event := range events.Items {
		if event.Severity == protocol.SeverityWarning {
			return fmt.Sprintf("%s: %s (%s ago)", event.Reason, event.Message, age(event.LastSeenAt))
		}
	}
	return ""
}

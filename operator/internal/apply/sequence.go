package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/protocol"
)

// place identifies an object as far as is known before the first request. It
// never changes, so other objects' goroutines may read it.
type place struct {
	kind schema.GroupKind
	// namespace is empty for a cluster-scoped object.
	namespace, name string
}

func placeOf(t *target, namespaced bool) place {
	return place{kind: t.kind.GroupKind(), namespace: namespaceIn(namespaced, t.Namespace), name: t.Name}
}

// sortByPhase puts the targets in the order of an apply.
// A Namespace or a CRD that exists keeps its place,
// since a change to it may be meant only for the objects after it.
func (e *Engine) sortByPhase(targets []*target) []*target {
	byPhase := map[protocol.Phase][]*target{}
	for _, t := range targets {
		phase := t.Phase()
		if phase == protocol.PhaseDefine && state(e.config.LastSeen(t.ObjectRef)).exists() {
			phase = protocol.PhaseMain
		}
		byPhase[phase] = append(byPhase[phase], t)
	}
	var sorted []*target
	for _, phase := range protocol.CommandApply.Phases() {
		sorted = append(sorted, byPhase[phase]...)
	}
	return sorted
}

func inPhase(targets []*target, phase protocol.Phase) []*target {
	return slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return t.Phase() != phase })
}

// follows reports whether an object must not start before an earlier one has
// ended. It covers what a retry cannot repair: being shut out by a later object,
// or going through with another result.
func follows(later, earlier place) bool {
	switch {
	case later.kind == earlier.kind:
		return false
	case later.governs(earlier), earlier.governs(later):
		return true
	}
	return earlier.tier() < later.tier() && (earlier.namespace == "" || earlier.namespace == later.namespace)
}

// governs reports whether an object may change how the API server treats
// another. Any cluster-scoped one may, unless its kind is known not to.
func (p place) governs(other place) bool {
	switch {
	case scope.IsNamespace(p.kind):
		return other.namespace == p.name
	case scope.IsCRD(p.kind):
		return other.kind.Group == p.definedGroup()
	case p.kind == schema.GroupKind{Kind: "ResourceQuota"}, p.kind == schema.GroupKind{Kind: "LimitRange"}:
		return other.namespace == p.namespace
	}
	return p.namespace == "" && p.kind.Group != rbacv1.GroupName
}

// definedGroup returns the API group that a CRD or an APIService is named after.
func (p place) definedGroup() string {
	_, group, _ := strings.Cut(p.name, ".")
	return group
}

// tier puts identities before what refers to them, and configuration before what reads it.
func (p place) tier() int {
	if p.kind.Group == "" || p.kind.Group == rbacv1.GroupName {
		switch p.kind.Kind {
		case "ServiceAccount", "Role", "ClusterRole":
			return 0
		case "ConfigMap", "Secret", "RoleBinding", "ClusterRoleBinding":
			return 1
		}
	}
	return 2
}

var errNoBackend = errors.New("it was not created, since requests to it would fail without its backend")

// checkBackend keeps a new webhook or APIService out of the cluster while a
// Service or a workload of the call, in the namespace that it calls, is not there.
func checkBackend(ctx context.Context, t *target, all []*target, client metadata.ResourceInterface) error {
	if t.Phase() != protocol.PhaseRoute {
		return nil
	}
	namespaces := backendNamespaces(t.manifest)
	missing := slices.IndexFunc(all, func(other *target) bool {
		serves := other.place.kind.Group == "apps" || other.place.kind == schema.GroupKind{Kind: "Service"}
		return serves && slices.Contains(namespaces, other.place.namespace) && (!other.done() || other.Outcome == protocol.OutcomeFailed)
	})
	if missing < 0 {
		return nil
	}
	// A change to one that exists may be what lets the backend in.
	if _, err := client.Get(ctx, t.Name, metav1.GetOptions{}); !isAbsent(err) {
		return err
	}
	backend := all[missing]
	err := fmt.Errorf("%w %s", errNoBackend, backend.ObjectRef)
	if backend.done() || backend.refusedAs != "" {
		return newError(ReasonConflict, err)
	}
	return err
}

// backendNamespaces returns the namespaces of the Services that a webhook configuration or an APIService calls.
func backendNamespaces(manifest *unstructured.Unstructured) (namespaces []string) {
	add := func(holder any, field string) {
		fields, _ := holder.(map[string]any)
		if namespace, found, _ := unstructured.NestedString(fields, field, "service", "namespace"); found {
			namespaces = append(namespaces, namespace)
		}
	}
	add(manifest.Object, "spec")
	webhooks, _ := manifest.Object["webhooks"].([]any)
	for _, webhook := range webhooks {
		add(webhook, "clientConfig")
	}
	return namespaces
}

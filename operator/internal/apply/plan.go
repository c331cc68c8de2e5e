package apply

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/protocol"
)

const (
	// rememberedPlans is the number of diffs in several parts that can be under way at once.
	rememberedPlans = 16
	// maxPlannedChanges bounds the memory of each.
	maxPlannedChanges = 20_000
)

// plan is what the objects of a diff would bring about. The API server tries
// each object alone, so it refuses one that needs another.
type plan struct {
	changes []change
	// kinds says, for each kind of a new or changed CRD, whether it is namespaced.
	kinds map[schema.GroupVersionKind]bool
}

// change is an object that the diff would create or alter.
type change struct {
	place
	created bool
}

// planOf returns the plan that the earlier parts of a series have left. The
// parts run one at a time, so it needs no lock.
func (e *Engine) planOf(series string) *plan {
	if earlier, found := e.plans.Get(series); found {
		return earlier.(*plan)
	}
	p := &plan{kinds: map[schema.GroupVersionKind]bool{}}
	if series != "" {
		e.plans.Add(series, p)
	}
	return p
}

// add records the targets that would change.
func (p *plan) add(targets []*target) {
	for _, t := range targets {
		if t.Outcome != protocol.OutcomeCreated && t.Outcome != protocol.OutcomeConfigured || len(p.changes) >= maxPlannedChanges {
			continue
		}
		p.changes = append(p.changes, change{t.place, t.Outcome == protocol.OutcomeCreated})
		if !scope.IsCRD(t.place.kind) {
			continue
		}
		if crd, err := readCRD(t.manifest); err == nil { // The dry run has accepted it.
			for _, kind := range servedKinds(crd) {
				p.kinds[kind] = crd.Spec.Scope == apiextensionsv1.NamespaceScoped
			}
		}
	}
}

var (
	objectName = regexp.MustCompile(`[\w:.-]*\w`)
	absence    = regexp.MustCompile(`(?i)not found|\bno .*\bfound|not exist|no such`)
)

// mayResolve reports whether another object of the diff may lift the refusal of t.
func (p *plan) mayResolve(t *target) bool {
	has := func(matches func(change) bool) bool {
		return slices.ContainsFunc(p.changes, func(c change) bool { return c.place != t.place && matches(c) })
	}
	answer, answered := errors.AsType[*apierrors.StatusError](t.lastErr)
	switch {
	case !answered: // Its kind is not served.
		return has(func(c change) bool { return c.kind.Kind == "APIService" && c.definedGroup() == t.kind.Group })
	case lacksNamespace(answer):
		return has(func(c change) bool { return scope.IsNamespace(c.kind) && c.name == t.Namespace })
	case mentions(answer.ErrStatus, "already allocated"): // A port or an address that another Service gives up.
		return has(func(c change) bool { return !c.created && c.kind == t.place.kind })
	case t.refusedAs == ReasonInvalid:
		_, schemaChanges := p.kinds[t.kind]
		return schemaChanges && !isStoredObjectBroken(answer.ErrStatus)
	case mentions(answer.ErrStatus, `" cannot `): // The engine's own rights.
		return false
	}
	// The start of the message names the object itself.
	reason := strings.TrimPrefix(answer.ErrStatus.Message, forbiddenPrefix.FindString(answer.ErrStatus.Message))
	named := objectName.FindAllString(reason, -1)
	if role, isBinding, _ := unstructured.NestedString(t.manifest.Object, "roleRef", "name"); isBinding {
		named = []string{role} // For a missing role, the API server names the binding.
	}
	missing, denied := absence.MatchString(reason), isDenial(answer.ErrStatus)
	return has(func(c change) bool {
		switch {
		// A chart gives many objects one name, so that of the refused one proves nothing.
		case slices.Contains(named, c.name) && (missing || denied && c.name != t.Name):
			return true
		case c.created:
			// A policy may miss something that it does not name, such as its parameters.
			return missing && denied || c.kind.Kind == "LimitRange" && c.governs(t.place)
		}
		return c.holdsRules() && c.governs(t.place)
	})
}

// holdsRules reports whether an object's kind is one that admission goes by, or may be.
func (c change) holdsRules() bool {
	isCustom := strings.Contains(c.kind.Group, ".") && !strings.HasSuffix(c.kind.Group, ".k8s.io")
	return isCustom || c.kind.Group == admissionv1.GroupName || slices.Contains([]string{"Namespace", "ResourceQuota", "LimitRange"}, c.kind.Kind)
}

// mayFixWebhook reports a webhook that cannot be reached, where the diff changes one.
func (p *plan) mayFixWebhook(err error) bool {
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && mentions(answer.ErrStatus, "failed calling webhook") &&
		slices.ContainsFunc(p.changes, func(c change) bool { return !c.created && c.kind.Group == admissionv1.GroupName })
}

var forbiddenPrefix = regexp.MustCompile(`^\S+ "[^"]*" is forbidden: `)

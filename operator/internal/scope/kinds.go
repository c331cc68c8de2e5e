package scope

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

const (
	// AppGroup is the API group of Apps.
	AppGroup = "tunnel.appbahn.eu"

	crdGroup = "apiextensions.k8s.io"
	anyKind  = "*"
)

// DefaultKinds lists what a fresh install may touch.
func DefaultKinds() []string { return []string{"App", "Namespace", "ConfigMap", "Secret"} }

// IsApp reports whether kind is the operator's own custom resource.
func IsApp(kind schema.GroupKind) bool { return kind.Group == AppGroup && kind.Kind == "App" }

// IsNamespace reports whether kind is the core Namespace.
func IsNamespace(kind schema.GroupKind) bool { return kind.Group == "" && kind.Kind == "Namespace" }

// IsSecret reports whether kind is the core Secret.
func IsSecret(kind schema.GroupKind) bool { return kind.Group == "" && kind.Kind == "Secret" }

// IsCRD reports whether objects of this kind define other kinds.
func IsCRD(kind schema.GroupKind) bool {
	return kind.Group == crdGroup && kind.Kind == "CustomResourceDefinition"
}

type kindPattern struct {
	kind string
	// groups is nil for any group.
	groups []string
}

func (p kindPattern) matches(kind schema.GroupKind) bool {
	return (p.kind == anyKind || strings.EqualFold(p.kind, kind.Kind)) && p.matchesGroup(kind.Group)
}

func (p kindPattern) matchesGroup(group string) bool {
	return p.groups == nil || slices.Contains(p.groups, group)
}

var kindEntry = regexp.MustCompile(`^(\*|[A-Za-z][A-Za-z0-9-]*)(?:\.([a-z0-9][a-z0-9.-]*))?$`)

func parseKinds(entries []string) ([]kindPattern, error) {
	wellKnown := wellKnownGroups()
	patterns := make([]kindPattern, len(entries))
	for i, entry := range entries {
		parts := kindEntry.FindStringSubmatch(entry)
		if parts == nil {
			return nil, fmt.Errorf("%q is not a kind: write Deployment, Widget.example.com, *.example.com or *", entry)
		}
		kind, group := parts[1], parts[2]
		patterns[i] = kindPattern{kind: kind, groups: wellKnown[strings.ToLower(kind)]}
		if group != "" {
			patterns[i].groups = []string{group}
		}
	}
	return patterns, nil
}

// wellKnownGroups keeps a bare "Service" from also allowing some other
// project's kind of that name.
func wellKnownGroups() map[string][]string {
	groups := map[string][]string{"app": {AppGroup}, "customresourcedefinition": {crdGroup}}
	for kind := range scheme.Scheme.AllKnownTypes() {
		// A program may have added its own types to this shared scheme.
		if !strings.Contains(kind.Group, ".") || strings.HasSuffix(kind.Group, ".k8s.io") {
			name := strings.ToLower(kind.Kind)
			groups[name] = append(groups[name], kind.Group)
		}
	}
	return groups
}

// Package kindname reads a kind as it is typed for kubectl, such as cm,
// Deployment, widgets.example.com or deploy.v1.apps.
package kindname

import (
	"regexp"
	"slices"
	"strings"

	"github.com/appbahn/tunnel/protocol"
)

// Name is a typed kind, in lower case.
type Name struct {
	// Word is a kind, its plural, a short name or a category.
	Word string
	// qualifier is what follows the first dot: GROUP or VERSION.GROUP.
	qualifier string
	qualified bool
}

// Parse splits a name at its first dot. It never fails: whether the name means
// anything depends on a cluster's kinds.
func Parse(text string) (name Name) {
	name.Word, name.qualifier, name.qualified = strings.Cut(strings.ToLower(text), ".")
	return name
}

// String returns the name as it was typed, in lower case.
func (n Name) String() string {
	if n.qualified {
		return n.Word + "." + n.qualifier
	}
	return n.Word
}

var versionPrefix = regexp.MustCompile(`^v[0-9]+((alpha|beta)[0-9]+)?\.`)

// InGroup reports whether the name could be of that API group. Any version
// will do, since the versions of a kind name the same objects.
func (n Name) InGroup(group string) bool {
	return !n.qualified || n.qualifier == group || versionPrefix.ReplaceAllString(n.qualifier, "") == group
}

// Resolve returns the served kinds that the name stands for. As with kubectl,
// a full name wins over a short one, that over a category, and a built-in kind
// over a custom one. Of custom kinds that share a name, it returns all that are mirrored.
func (n Name) Resolve(served []protocol.Kind) []protocol.Kind {
	inPartOfGroup := func(group string) bool { return n.qualifier != "" && strings.HasPrefix(group, n.qualifier+".") }
	for _, inGroup := range []func(string) bool{n.InGroup, inPartOfGroup} {
		for _, names := range []func(protocol.Kind) []string{fullNames, shortNames} {
			found := filter(served, func(kind protocol.Kind) bool { return inGroup(kind.Group) && slices.Contains(names(kind), n.Word) })
			if len(found) > 0 && isBuiltIn(found[0]) {
				return found[:1]
			}
			if len(found) > 0 {
				return preferMirrored(found)
			}
		}
	}
	return preferMirrored(filter(served, func(kind protocol.Kind) bool { return !n.qualified && slices.Contains(kind.Categories, n.Word) }))
}

func fullNames(kind protocol.Kind) []string {
	return []string{strings.ToLower(kind.Kind), kind.Plural, kind.Singular}
}

func shortNames(kind protocol.Kind) []string { return kind.ShortNames }

func isBuiltIn(kind protocol.Kind) bool {
	return !strings.Contains(kind.Group, ".") || strings.HasSuffix(kind.Group, ".k8s.io")
}

// preferMirrored returns the mirrored kinds, or else the first.
func preferMirrored(kinds []protocol.Kind) []protocol.Kind {
	if mirrored := filter(kinds, func(kind protocol.Kind) bool { return kind.Mirrored }); len(mirrored) > 0 {
		return mirrored
	}
	return kinds[:min(len(kinds), 1)]
}

// filter returns the kinds that keep accepts, and never an entry that stands for a
// whole group.
func filter(kinds []protocol.Kind, keep func(protocol.Kind) bool) []protocol.Kind {
	var kept []protocol.Kind
	for _, kind := range kinds {
		if kind.Kind != "" && keep(kind) {
			kept = append(kept, kind)
		}
	}
	return kept
}

// Suggest returns a spelling of a served kind that is close to the name, or
// nothing. A kind that is only in the wrong group is given with its own.
func (n Name) Suggest(served []protocol.Kind) (suggestion string) {
	// Allow one typo in a short word, and two in a longer one.
	least := 3
	if len(n.Word) <= 4 {
		least = 2
	}
	for _, kind := range filter(served, func(protocol.Kind) bool { return true }) {
		for _, word := range slices.Concat(fullNames(kind), kind.ShortNames) {
			if abs(len(word)-len(n.Word)) >= least || word == "" {
				continue
			}
			if edits := editDistance(n.Word, word); edits < least {
				least, suggestion = edits, word
				if n.qualified && kind.Group != "" {
					suggestion += "." + kind.Group
				}
			}
		}
	}
	return suggestion
}

func abs(n int) int { return max(n, -n) }

// editDistance counts the letters to add, drop, change or swap to make one word of the other.
func editDistance(a, b string) int {
	cost := make([][]int, len(a)+1)
	for i := range cost {
		cost[i] = make([]int, len(b)+1)
		for j := range cost[i] {
			switch {
			case i == 0 || j == 0:
				cost[i][j] = i + j
			case a[i-1] == b[j-1]:
				cost[i][j] = cost[i-1][j-1]
			default:
				cost[i][j] = 1 + min(cost[i-1][j], cost[i][j-1], cost[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					cost[i][j] = min(cost[i][j], 1+cost[i-2][j-2])
				}
			}
		}
	}
	return cost[len(a)][len(b)]
}

// usualShortNames are kubectl's short names of the built-in kinds.
var usualShortNames = map[string]string{
	"cm": "configmap", "crd": "customresourcedefinition", "crds": "customresourcedefinition",
	"cj": "cronjob", "deploy": "deployment", "ds": "daemonset", "ep": "endpoints", "hpa": "horizontalpodautoscaler",
	"ing": "ingress", "limits": "limitrange", "netpol": "networkpolicy", "ns": "namespace", "pc": "priorityclass",
	"pdb": "poddisruptionbudget", "po": "pod", "pv": "persistentvolume", "pvc": "persistentvolumeclaim",
	"quota": "resourcequota", "rs": "replicaset", "sa": "serviceaccount", "sc": "storageclass", "sts": "statefulset", "svc": "service",
}

// Guesses lists, in lower case, the kinds that the name may stand for in a
// cluster whose kinds are not known. Plurals are undone by the rules of English.
func (n Name) Guesses() []string {
	if kind, ok := usualShortNames[n.Word]; ok {
		return []string{kind}
	}
	kinds := []string{n.Word}
	for _, ending := range [][2]string{{"s", ""}, {"es", ""}, {"ies", "y"}} {
		if stem, ok := strings.CutSuffix(n.Word, ending[0]); ok && stem != "" {
			kinds = append(kinds, stem+ending[1])
		}
	}
	return kinds
}

package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol/admin"
)

const maxLabels = 64

// ValidateLabels holds labels to Kubernetes' rules, so that a selector can name them.
func ValidateLabels(set map[string]string) error {
	if len(set) > maxLabels {
		return refusal.Invalid("a cluster can have at most %d labels", maxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(set)) {
		if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(set[key])...); len(faults) > 0 {
			return refusal.Invalid("label %.80q=%.80q: %s", key, set[key], faults[0])
		}
	}
	return nil
}

// ParseSelector reads a Kubernetes label selector. It returns nil for a blank one.
func ParseSelector(text string) (selector labels.Selector, err error) {
	if strings.TrimSpace(text) == "" {
		return selector, nil
	}
	// The parser takes a NUL for the end, and would match more than was asked.
	if strings.ContainsRune(text, 0) || len(text) > 4096 {
		return nil, refusal.Invalid("the selector has a NUL or is over 4096 bytes")
	}
	if selector, err = labels.Parse(text); err != nil {
		return nil, refusal.Invalid("selector %.200q: %v", text, err)
	}
	return selector, nil
}

// Label sets and removes labels.
func (s *Service) Label(ctx context.Context, actor, name string, request admin.LabelsRequest) (*admin.Cluster, error) {
	return s.change(ctx, name, func(tx *store.Store, cluster *store.Cluster) error {
		for _, key := range request.Remove {
			delete(cluster.Labels, key)
		}
		maps.Copy(cluster.Labels, request.Set)
		if err := ValidateLabels(cluster.Labels); err != nil {
			return err
		}
		return save(ctx, tx, cluster, store.AuditEntry{
			Actor: actor, Action: "cluster.label", ClusterName: name, Detail: labels.Set(cluster.Labels).String(),
		})
	})
}

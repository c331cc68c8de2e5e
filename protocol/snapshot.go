package protocol

import (
	"fmt"
	"strings"
)

// Snapshot is a cluster's whole configuration of one sort.
type Snapshot[T AdminConfig | QuotaRBAC] struct {
	// Revision is a hash of the content, below 2^53, so revisions have no
	// order and the last received wins. It is 0 when nothing is stored, and
	// such a snapshot is never put in force.
	Revision int64 `json:"revision"`
	Snapshot T     `json:"snapshot"`
}

// AdminConfig holds a cluster's settings for the App reconciler.
type AdminConfig struct {
	// BaseDomain is what exposed Apps get their hosts under. With none they
	// get no Ingress.
	BaseDomain string `json:"baseDomain,omitempty"`
	// IngressClassName is the cluster's default class when empty.
	IngressClassName string `json:"ingressClassName,omitempty"`
}

// Validate names the first field that Kubernetes would refuse.
func (c AdminConfig) Validate() error {
	if err := validateDomain("baseDomain", c.BaseDomain); err != nil {
		return err
	}
	return validateDomain("ingressClassName", c.IngressClassName)
}

func validateDomain(field, value string) error {
	if value == "" {
		return nil
	}
	for label := range strings.SplitSeq(value, ".") {
		if len(value) > 253 || !dnsLabel.MatchString(label) {
			return fmt.Errorf("%s %.80q is not a lower-case DNS name", field, value)
		}
	}
	return nil
}

// QuotaRBAC says who may write Apps directly in a cluster, and how much each
// namespace may hold.
type QuotaRBAC struct {
	// PlatformAdminGroups may write in every environment, within its limits.
	PlatformAdminGroups []string      `json:"platformAdminGroups,omitempty"`
	Environments        []Environment `json:"environments,omitempty"`
}

// Environment is the policy of one namespace.
type Environment struct {
	Namespace           string   `json:"namespace"`
	AllowedUserSubjects []string `json:"allowedUserSubjects,omitempty"`
	AllowedOIDCGroups   []string `json:"allowedOidcGroups,omitempty"`
	Limits              Limits   `json:"limits,omitzero"`
}

// Limits bound the sum over a namespace's Apps, with CPU and memory counted
// per replica. An absent limit means none, and 0 allows nothing.
type Limits struct {
	// Resources is the number of Apps.
	Resources     *int64 `json:"resources,omitempty"`
	Replicas      *int64 `json:"replicas,omitempty"`
	CPUMillicores *int64 `json:"cpuMillicores,omitempty"`
	// MemoryMB is in mebibytes, so 2Gi is 2048.
	MemoryMB *int64 `json:"memoryMb,omitempty"`
}

// Validate names the first environment that is malformed or is listed twice.
func (q QuotaRBAC) Validate() error {
	seen := map[string]bool{}
	for i, environment := range q.Environments {
		if err := environment.validate(); err != nil {
			return fmt.Errorf("environments[%d]: %w", i, err)
		}
		if seen[environment.Namespace] {
			return fmt.Errorf("environments[%d]: namespace %q stands twice", i, environment.Namespace)
		}
		seen[environment.Namespace] = true
	}
	return nil
}

func (e Environment) validate() error {
	for _, limit := range []struct {
		name  string
		value *int64
	}{
		{"resources", e.Limits.Resources}, {"replicas", e.Limits.Replicas},
		{"cpuMillicores", e.Limits.CPUMillicores}, {"memoryMb", e.Limits.MemoryMB},
	} {
		if limit.value != nil && *limit.value < 0 {
			return fmt.Errorf("limits.%s is negative; leave it out for no limit", limit.name)
		}
	}
	return validateDNSLabel("namespace", e.Namespace)
}

// Package doctor checks that Kubernetes lets the operator do what its settings allow.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"github.com/appbahn/tunnel/operator/internal/catalog"
	"github.com/appbahn/tunnel/operator/internal/ownership"
	"github.com/appbahn/tunnel/operator/internal/report"
	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/operator/tunnel"
)

const (
	check            = "kinds"
	requestTimeout   = 15 * time.Second
	concurrentChecks = 16
	// maxFindings keeps * without its RBAC from filling the screen.
	maxFindings = 20

	grantRemedy = "Grant it in the ClusterRole appbahn-operator-kinds, or take the kind out of Options.AllowedKinds."
)

// Kinds checks each kind that the settings allow, as the user of config. A kind
// that cannot be mirrored fails, and one that cannot be written is a warning.
func Kinds(ctx context.Context, config *rest.Config, settings scope.Settings) []tunnel.Finding {
	findings, err := checkKinds(ctx, config, settings)
	if err != nil {
		return []tunnel.Finding{finding(tunnel.VerdictFailed, "Run this where the operator runs, with its settings.", "%v", err)}
	}
	// Failures come first, so that a cut never hides one.
	order := []tunnel.Verdict{tunnel.VerdictFailed, tunnel.VerdictWarning, tunnel.VerdictOK}
	slices.SortStableFunc(findings, func(a, b tunnel.Finding) int { return slices.Index(order, a.Verdict) - slices.Index(order, b.Verdict) })
	if len(findings) > maxFindings {
		omitted := findings[maxFindings:]
		return append(findings[:maxFindings:maxFindings], finding(omitted[0].Verdict, "", "and %d more", len(omitted)))
	}
	return findings
}

func finding(verdict tunnel.Verdict, remedy, format string, args ...any) tunnel.Finding {
	return tunnel.Finding{Check: check, Verdict: verdict, Detail: fmt.Sprintf(format, args...), Remedy: remedy}
}

// checker checks one kind at a time against the API server.
type checker struct {
	objects dynamic.Interface
	reviews authorization.SelfSubjectAccessReviewInterface
	rules   *scope.Rules
	// namespaces are the allowed ones, if the settings name each of them.
	namespaces []string
}

// checkKinds returns the findings in no order. An error means that no kind could be checked.
func checkKinds(ctx context.Context, config *rest.Config, settings scope.Settings) ([]tunnel.Finding, error) {
	rules, err := scope.New(settings)
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.Timeout, config.WarningHandlerWithContext = requestTimeout, rest.NoWarnings{}
	discoveryClient, discoveryErr := discovery.NewDiscoveryClientForConfig(config)
	objects, objectsErr := dynamic.NewForConfig(config)
	reviews, reviewsErr := authorization.NewForConfig(config)
	if err := errors.Join(discoveryErr, objectsErr, reviewsErr); err != nil {
		return nil, fmt.Errorf("make the Kubernetes clients: %w", err)
	}
	kinds, err := catalog.New(discoveryClient).Refresh(ctx)
	if err != nil {
		return nil, err
	}
	c := &checker{objects: objects, reviews: reviews.SelfSubjectAccessReviews(), rules: rules}
	if !strings.Contains(strings.Join(settings.AllowedNamespaces, ","), "*") {
		c.namespaces = slices.DeleteFunc(slices.Clone(settings.AllowedNamespaces), func(name string) bool { return !rules.AllowsNamespace(name) })
	}

	var findings []tunnel.Finding
	for _, group := range report.BrokenGroups(rules, kinds) {
		findings = append(findings, finding(tunnel.VerdictFailed,
			"Repair or remove that APIService. If no allowed kind is in the group, write each as KIND.GROUP in Options.AllowedKinds.",
			"%s: %s", group.GroupKind(), group.Error))
	}
	mirrored := report.Mirrored(rules, kinds)
	problems := make([][]tunnel.Finding, len(mirrored))
	// No kind is skipped when ctx ends, or it would pass for one with no problem.
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), concurrentChecks, len(mirrored), func(i int) {
		problems[i] = c.checkKind(ctx, mirrored[i])
	})
	findings = slices.Concat(findings, slices.Concat(problems...), unserved(settings.Kinds, kinds))
	if len(findings) == 0 {
		findings = append(findings, finding(tunnel.VerdictOK, "", "may read and write what is allowed (%d in all)", len(mirrored)))
	}
	return findings, nil
}

func (c *checker) checkKind(ctx context.Context, resource catalog.Resource) []tunnel.Finding {
	kind := resource.Kind
	if err := c.listAndWatch(ctx, resource); err != nil {
		remedy := "Check the API server, and the kind's conversion webhook or APIService if it has one."
		if apierrors.IsForbidden(err) {
			remedy = grantRemedy
		}
		return []tunnel.Finding{finding(tunnel.VerdictFailed, remedy, "%s cannot be mirrored: %v", kind, err)}
	}
	if !c.rules.AllowsKind(kind) { // An App is mirrored even so.
		return nil
	}
	var denied []string
	for _, verb := range []string{"get", "create", "patch", "delete"} {
		if !slices.Contains(resource.Verbs, verb) {
			continue
		}
		allowed, err := c.isAllowed(ctx, verb, resource)
		if err != nil {
			return []tunnel.Finding{finding(tunnel.VerdictWarning, "", "%s: cannot ask for the operator's rights: %v", kind, err)}
		}
		if !allowed {
			denied = append(denied, verb)
		}
	}
	if len(denied) == 0 {
		return nil
	}
	return []tunnel.Finding{finding(tunnel.VerdictWarning, grantRemedy,
		"%s is allowed, but RBAC does not let the operator %s %s wherever it is allowed", kind, strings.Join(denied, ", "), resource.GroupResource())}
}

// listAndWatch makes the mirror's own two requests, since more than RBAC can break them.
func (c *checker) listAndWatch(ctx context.Context, resource catalog.Resource) error {
	client := c.objects.Resource(resource.GroupVersionResource)
	options := metav1.ListOptions{LabelSelector: ownership.Tunnel.Selector(), Limit: 1}
	list, err := client.List(ctx, options)
	if err != nil {
		return err
	}
	stream, err := client.Watch(ctx, metav1.ListOptions{LabelSelector: options.LabelSelector, ResourceVersion: list.GetResourceVersion()})
	if err != nil {
		return err
	}
	stream.Stop()
	return nil
}

// isAllowed reports whether RBAC grants a verb in the whole cluster, or else in each allowed namespace.
func (c *checker) isAllowed(ctx context.Context, verb string, resource catalog.Resource) (bool, error) {
	ask := func(namespace string) (bool, error) {
		review, err := c.reviews.Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: resource.Group, Resource: resource.Resource},
		}}, metav1.CreateOptions{})
		return err == nil && review.Status.Allowed, err
	}
	allowed, err := ask(metav1.NamespaceAll)
	if allowed || err != nil || !resource.Namespaced || len(c.namespaces) == 0 {
		return allowed, err
	}
	for _, namespace := range c.namespaces {
		if allowed, err := ask(namespace); !allowed {
			return false, err
		}
	}
	return true, nil
}

// unserved warns of the entries that match no kind, which may be misspelt.
func unserved(entries []string, kinds *catalog.Kinds) []tunnel.Finding {
	unmatched := slices.DeleteFunc(slices.Clone(entries), func(entry string) bool {
		rules, err := scope.New(scope.Settings{Kinds: []string{entry}})
		return err == nil && slices.ContainsFunc(kinds.Preferred(), func(r catalog.Resource) bool { return rules.AllowsKind(r.Kind) })
	})
	if len(unmatched) == 0 {
		return nil
	}
	return []tunnel.Finding{finding(tunnel.VerdictWarning, "Check the spelling in Options.AllowedKinds, or install the CRD.",
		"allowed, but not served by this cluster: %s", strings.Join(unmatched, ", "))}
}

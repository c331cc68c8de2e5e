package cli_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func servedKinds() []protocol.Kind {
	kind := func(group, name, plural string, mirrored bool, shortNames ...string) protocol.Kind {
		return protocol.Kind{Group: group, Version: "v1", Kind: name, Plural: plural, ShortNames: shortNames, Namespaced: true, Mirrored: mirrored}
	}
	namespace, mouse := kind("", "Namespace", "namespaces", true, "ns"), kind("zoo.example.com", "Mouse", "mice", true, "ms")
	namespace.Namespaced, mouse.Categories, mouse.Singular = false, []string{"animals"}, "onemouse"
	return []protocol.Kind{
		kind("", "ConfigMap", "configmaps", true, "cm"), namespace, kind("", "Pod", "pods", false, "po"), kind("", "Service", "services", false, "svc"),
		kind("apps", "Deployment", "deployments", true, "deploy"), kind("argo.example", "Rollout", "rollouts", true),
		kind("other.example", "App", "apps", false), kind("serving.example", "Service", "services", true, "ksvc"),
		kind("tunnel.appbahn.eu", "App", "apps", true), mouse,
	}
}

func (o *operator) serves(kinds ...protocol.Kind) *operator {
	o.report(protocol.Capabilities{Type: protocol.EventCapabilities, Kinds: kinds, Permissions: protocol.Permissions{
		AllowedKinds: []string{"App", "Namespace", "ConfigMap", "Secret", "Deployment.apps"}, DeniedNamespaces: []string{"vault"}, OperatorNamespace: "appbahn-system",
	}})
	return o
}

// mirrors reports objects that are each given as "APIVERSION KIND [NAMESPACE/]NAME".
func (o *operator) mirrors(objects ...string) *operator {
	for _, object := range objects {
		parts := strings.Fields(object)
		namespace, name, namespaced := strings.Cut(parts[2], "/")
		if !namespaced {
			namespace, name = "", namespace
		}
		o.mirror(fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"namespace":%q,"name":%q}}`, parts[0], parts[1], namespace, name))
	}
	return o
}

func (s *site) withObjects(name string) *operator {
	return s.online(name).serves(servedKinds()...).mirrors("v1 ConfigMap shop/a", "v1 ConfigMap shop/b", "v1 Namespace shop", "apps/v1 Deployment shop/a",
		"zoo.example.com/v1 Mouse shop/jerry", "serving.example/v1 Service shop/hello", "argo.example/v1 Rollout shop/canary", "tunnel.appbahn.eu/v1 App shop/web")
}

func listed(t *testing.T, output string) string {
	var names []string
	for _, resource := range decode[admin.List[admin.Resource]](t, output).Items {
		names = append(names, resource.Kind+"/"+resource.Name)
	}
	return strings.Join(names, " ")
}

func TestKubectlsSpellingsComeFromTheClustersKinds(t *testing.T) {
	s := newSite(t)
	s.withObjects("edge")
	for args, want := range map[string]string{
		"cm,deploy": "ConfigMap/a ConfigMap/b Deployment/a", "cm,configmaps": "ConfigMap/a ConfigMap/b", "cm b a": "ConfigMap/b ConfigMap/a",
		"cm,deploy a": "ConfigMap/a Deployment/a", "cm/b deployment.apps/a": "ConfigMap/b Deployment/a",
		"deploy.apps": "Deployment/a", "Deployments.v1.apps": "Deployment/a", "configmaps.v1.": "ConfigMap/a ConfigMap/b",
		"mice": "Mouse/jerry", "ms": "Mouse/jerry", "onemouse": "Mouse/jerry", "mice.zoo": "Mouse/jerry", "animals": "Mouse/jerry",
		"mouse.v1beta1.zoo.example.com": "Mouse/jerry", "ksvc": "Service/hello", "services.serving.example": "Service/hello",
		"apps": "App/web", "rollouts": "Rollout/canary", "ns,cm -n other": "Namespace/shop", "mice -n other": "",
	} {
		require.Equal(t, want, listed(t, s.run("get -o json "+args).ok()), args)
	}
	for _, args := range []string{"cm,", "cm/", "cm/a b", "cm a/b", "cm,deploy/a", "cm/a/b", ".apps"} {
		s.run("get "+args).exits(2, "KIND/NAME")
	}
	s.run("get ns -n other").exits(2, "-n does not apply to ns")
	s.run("get mice -n other").ok("No objects found", "applied through it")
	require.Regexp(t, `ConfigMap +shop +a`, s.run("get cm a nothing").exits(6, "cm nothing not found"))
	require.Regexp(t, `(?s)Name: +jerry.*\n\nName: +a\n`, s.run("describe ms/jerry deploy/a").ok())
	require.Equal(t, "ConfigMap/a ConfigMap/b", listed(t, s.run("describe cm -o json").ok()))
}

func TestAKindThatIsUnknownOrNotMirroredIsAnError(t *testing.T) {
	s := newSite(t)
	s.withObjects("edge")
	for _, verb := range []string{"get %s", "get %s x", "describe %s x", "events %s", "admissions %s", "delete %s x"} {
		run := func(kind string) *invocation { return s.run(fmt.Sprintf(verb, kind)) }
		require.Empty(t, run("pods").exits(6, "cluster edge serves Pod, but it is not mirrored"))
		require.Empty(t, run("deploymnet").exits(2, `serves no kind "deploymnet"; did you mean deployment?`))
		run("mice.apps").exits(2, "did you mean mice.zoo.example.com?")
		run("xylophones").exits(2, "serves no kind \"xylophones\"\n")
	}
	require.Contains(t, s.run("get cm,pods").exits(6, "not mirrored"), "ConfigMap")
	s.run("delete service hello -n shop").exits(6, "serves Service, but it is not mirrored")
	s.run("get tokens").exits(2, "appbahnctl tokens list")
	require.Empty(t, s.commands("edge"))
}

func TestAmongManyClustersAKindFailsOnlyIfNoneHasIt(t *testing.T) {
	s := newSite(t)
	s.withObjects("full")
	s.online("plain").serves(servedKinds()[:5]...)
	s.online("spare").serves(servedKinds()[:5]...)
	require.Contains(t, s.run("get ms --all-clusters").ok(`2 of 3 clusters cannot show ms. The first: cluster plain serves no kind "ms"`), "jerry")
	s.run("get pods --all-clusters").exits(6, "not mirrored")
	s.run("get deploymnet --all-clusters").exits(2, "did you mean deployment?")
	s.run("get cm nothing --all-clusters").exits(6, "not found in any of these clusters")
}

func TestWithNoReportKindsAreGuessed(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge").mirrors("v1 ConfigMap shop/a", "apps/v1 Deployment shop/b")
	check := func() {
		require.Equal(t, "ConfigMap/a Deployment/b", listed(t, s.run("get cm,deployments.v1.apps -o json").ok()))
		s.run("get pods").ok(`Cluster edge has not reported whether it mirrors the kind "pods"`, "No objects found")
	}
	check()
	require.Regexp(t, `Profile: +not reported`, s.run("clusters get edge").ok())

	edge.report(protocol.Capabilities{Type: protocol.EventCapabilities, Kinds: servedKinds()[:1], Truncated: true})
	check()

	edge.serves(servedKinds()...)
	s.behindProxy(func(w http.ResponseWriter, r *http.Request) bool {
		r.URL.Path = strings.Replace(r.URL.Path, "/kinds", "/unknown-to-an-older-replica", 1)
		return false
	})
	check()
}

func TestEventsOfSeveralKindsAreMergedNewestFirst(t *testing.T) {
	s := newSite(t)
	edge := s.withObjects("edge")
	mouse := protocol.ObjectRef{APIVersion: "zoo.example.com/v1", Kind: "Mouse", Namespace: "shop", Name: "jerry"}
	sameName := web
	sameName.APIVersion = "other.example/v1"
	for i, object := range []protocol.ObjectRef{web, mouse, web, sameName} {
		edge.report(protocol.StatusEvent{Type: protocol.EventStatus, Object: object, Reason: fmt.Sprint("R", i)})
	}
	reasons := func(run *invocation, notes ...string) (all []string) {
		for _, event := range decode[admin.List[admin.Event]](t, run.ok(notes...)).Items {
			all = append(all, event.Reason)
		}
		return all
	}
	require.Equal(t, []string{"R2", "R1", "R0"}, reasons(s.run("events apps,ms,mice -o json --limit 0")))
	require.Equal(t, []string{"R2", "R1"}, reasons(s.run("events app/web ms/jerry -o json --limit 2"), "Showing the newest 2"))
	require.NotContains(t, s.run("describe app web").ok(), "R3")
}

func TestDeleteWithNoNamespaceMeansDefault(t *testing.T) {
	s := newSite(t)
	edge := s.withObjects("edge").mirrors("apps/v1 Deployment shop/old", "apps/v1 Deployment test/old", "v1 ConfigMap default/a")
	s.run("delete deployment old --timeout 1s").exits(6, "deployment default/old not found", "There is one named old in shop, test")
	s.run("delete deployment old -n other").exits(6, "in shop, test")
	s.run("delete cm a nothing -n shop").exits(6, "cm shop/nothing not found")
	s.run("delete all shop -n shop").exits(2, "-n does not apply to Namespace shop")
	s.run("delete all a -n shop").exits(2, "both ConfigMap shop/a and Deployment.apps shop/a match")
	require.Empty(t, s.commands("edge"))

	for args, want := range map[string][]string{
		"cm a": {"ConfigMap default/a"}, "ns shop": {"Namespace shop"}, "cm a b a -n shop": {"ConfigMap shop/a", "ConfigMap shop/b"},
		"cm,deploy a -n shop": {"ConfigMap shop/a", "Deployment shop/a"}, "ms/jerry deploy.v1.apps/old -n shop": {"Deployment shop/old", "Mouse shop/jerry"},
	} {
		run := s.run("delete " + args)
		var deleted []string
		for _, ref := range edge.answer(protocol.CommandDelete, protocol.ObjectResult{Outcome: protocol.OutcomeDeleted}) {
			deleted = append(deleted, ref.String())
		}
		run.ok()
		require.ElementsMatch(t, want, deleted, args)
	}
}

func TestABrokenKindIsNamedWhereverItIsLookedAt(t *testing.T) {
	s := newSite(t)
	kinds := slices.Concat(servedKinds()[:5], []protocol.Kind{{Group: "zoo.example.com", Error: "it is \x1b[2Jdown"}})
	kinds[0].Error = "no RBAC"
	s.withObjects("edge").serves(kinds...)

	const cause = "the operator of cluster edge cannot read ConfigMap: no RBAC"
	require.Regexp(t, `ConfigMap +shop +a +\w+ \(stale\)`, s.run("get cm").ok(cause))
	require.NotRegexp(t, `Deployment.*stale`, s.run("get").ok(cause))
	s.run("describe cm a").ok(cause)
	s.run("get cm -n other").exits(1, cause)
	require.Contains(t, s.run("get mouse").ok("cannot read *.zoo.example.com"), "jerry")
	s.run("get elephants").exits(1, "cannot read *.zoo.example.com")
	s.run("clusters list").ok("An allowed kind cannot be read in 1 cluster")
	require.Regexp(t, `Broken kinds:\n.*\n +ConfigMap +no RBAC\n +\*\.zoo\.example\.com +it is \\x1b\[2Jdown`, s.run("clusters get edge").ok("doctor"))
}

func TestClustersGetShowsWhatIsAllowedAndWhatThePlatformDoesNotKnow(t *testing.T) {
	s := newSite(t)
	s.withObjects("edge").report(protocol.SnapshotsInForce{Type: protocol.EventSnapshotsInForce, QuotaRBACRevision: 42})
	output := s.run("clusters get edge").ok("`appbahnctl policy set` replaces it")
	for _, want := range []string{
		`Profile: +apps, plus Deployment.apps\n`, `Allowed namespaces: +all but kube-\*\n`, `Denied namespaces: +vault, appbahn-system\n`,
		`Config: +none\n`, `Policy: +none stored; the cluster obeys revision 42, which the platform does not know\n`,
	} {
		require.Regexp(t, want, output)
	}
}

package cli_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestApplyPrintsAResultForEachObject(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")

	run := s.start(configMap("a")+"---\n{apiVersion: v1, kind: Secret, metadata: {name: b}}", "apply -f - -n shop")
	edge.answer(protocol.CommandApply, created)
	require.Equal(t, "ConfigMap shop/a created\nSecret shop/b created\n", run.ok())
	require.Empty(t, run.stderr.String())

	run = s.start(configMap("a"), "apply -f -")
	edge.answer(protocol.CommandApply, denied)
	require.Equal(t, "ConfigMap shop/a failed: PermissionDenied: the kind is not allowed\n", run.exits(1, "in cluster edge"))

	run = s.start(configMap("a"), "apply -f - -o json")
	edge.answer(protocol.CommandApply, denied)
	require.Equal(t, admin.StateFailed, decode[admin.List[admin.Command]](t, run.exits(1)).Items[0].State)

	run = s.start(configMap("a"), "apply -f -")
	edge.ack(edge.next(protocol.CommandApply), bareOk)
	require.Contains(t, run.ok("without a result for each object"), "ConfigMap shop/a succeeded")
}

func TestOneBrokenFileSendsNothing(t *testing.T) {
	s := newSite(t)
	s.online("edge")
	broken := s.file("broken.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n\tname: b\n")
	for _, verb := range []string{"apply", "delete", "diff"} {
		s.run(verb, "-f", s.file("good.yaml", configMap("a")), "-f", broken).exits(2, broken+":4: ", "Nothing was sent.")
	}
	require.Empty(t, s.commands("edge"))
}

func TestApplySaysWhyACommandStaysQueued(t *testing.T) {
	s := newSite(t)
	s.register("new", "")
	s.online("gone").goodbye()
	s.offline("banned")
	s.run("clusters revoke banned").ok()

	for cluster, why := range map[string]string{
		"new":    "is pending; the command stays queued until it is approved.",
		"gone":   "s ago); the command stays queued until it returns.",
		"banned": "is revoked; the command stays queued until it is approved again.",
	} {
		run := s.start(configMap("a"), "apply -f - --timeout 100ms --ttl 1d -c", cluster)
		run.exits(3, why, "timed out after 100ms")
		queued := s.commands(cluster)
		require.Len(t, queued, 1)
		require.Equal(t, admin.StateQueued, queued[0].State)
		require.WithinDuration(t, queued[0].CreatedAt.Add(24*time.Hour), queued[0].ExpiresAt, time.Minute)
		run.exits(3, "appbahnctl commands cancel "+queued[0].CorrelationID)
	}
}

func TestAnInterruptedWaitCanBePickedUp(t *testing.T) {
	s := newSite(t)
	edge := s.offline("edge")
	run := s.start(configMap("a"), "apply -f -")
	run.says("stays queued")
	run.interrupt()
	id := s.commands("edge")[0].CorrelationID
	run.exits(130, "interrupted: command "+id+" stays queued")

	run = s.run("commands get --wait", id)
	run.says("has never connected")
	edge.connect().answer(protocol.CommandApply, denied)
	require.Regexp(t, `ConfigMap shop/a +failed +PermissionDenied`, run.exits(1))
}

func TestWaitReadyIgnoresTheStatusOfAnOlderGeneration(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	edge.mirror(app(1, "True", ""))
	var reads atomic.Int32
	s.behindProxy(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/readiness") {
			reads.Add(1)
		}
		return false
	})

	run := s.start(string(app(0, "", "")), "apply -f - --wait-ready")
	edge.answer(protocol.CommandApply, protocol.ObjectResult{Outcome: protocol.OutcomeConfigured, Generation: 2})
	require.Eventually(t, func() bool { return reads.Load() > 1 }, testTimeout, tick, "the CLI looks again")
	edge.mirror(app(2, "False", "0 of 2 pods are ready"))
	run.says("0 of 2 pods are ready")
	edge.mirror(app(2, "True", ""))
	require.Equal(t, "App shop/web configured\nApp shop/web ready\n", run.ok())
}

func TestApplyLooksForItsObjectsInTheMirrorButNeedsNoAnswer(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	var reads atomic.Int32
	s.behindProxy(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Get("name") != "web" {
			return false
		}
		reads.Add(1)
		w.WriteHeader(http.StatusForbidden)
		return true
	})

	run := s.start(string(app(0, "", "")), "apply -f -")
	edge.answer(protocol.CommandApply, created)
	require.Equal(t, "App shop/web created\n", run.ok())
	require.Positive(t, reads.Load())
}

func TestWaitReadySaysWhyItEnded(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	edge.warn("Failed", "cannot pull web:1")
	edge.mirror(app(1, "False", "0 of 2 pods are ready"))

	run := s.start(string(app(0, "", "")), "apply -f - --wait-ready")
	edge.answer(protocol.CommandApply, created)
	run.says("Waiting for App shop/web")
	run.interrupt()
	run.exits(130, "App shop/web is not ready: InProgress: 0 of 2 pods are ready; last warning: Failed: cannot pull web:1",
		"commands get "+s.commands("edge")[0].CorrelationID+" --wait-ready")

	edge.mirror([]byte(strings.Replace(string(app(1, "True", "no progress")), `"Ready"`, `"Stalled"`, 1)))
	run = s.start(string(app(0, "", "")), "apply -f - --wait-ready")
	edge.answer(protocol.CommandApply, created)
	run.exits(1, "App shop/web is not ready: Failed: no progress")
}

func names(refs []protocol.ObjectRef) string {
	var names []string
	for _, ref := range refs {
		names = append(names, ref.Name)
	}
	return strings.Join(names, " ")
}

const shopNamespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n"

func padded(name string, size int) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {text: %s}}\n", name, strings.Repeat("<", size))
}

func TestManifestsOverThePlatformsLimitsAreSplitInOrder(t *testing.T) {
	s := newSite(t, func(c *platform.Config) { c.Limits.CommandObjects, c.Limits.BodyBytes = 2, 20_000 })
	edge := s.online("edge").labelled("prod")
	many := configMap("a") + shopNamespace + configMap("b")

	run := s.start(many, "apply -f -")
	require.Equal(t, "shop a", names(edge.answer(protocol.CommandApply, created)))
	require.Equal(t, "b", names(edge.answer(protocol.CommandApply, created)))
	run.ok("went as 2 commands")

	run = s.start(many, "delete -f -")
	require.Equal(t, "a b", names(edge.answer(protocol.CommandDelete, denied)))
	require.Equal(t, "shop", names(edge.answer(protocol.CommandDelete, protocol.ObjectResult{Outcome: protocol.OutcomeDeleted})))
	run.exits(1)

	run = s.start(padded("a", 15_000)+padded("b", 15_000), "apply -f -")
	require.Equal(t, "a", names(edge.answer(protocol.CommandApply, created)))
	require.Equal(t, "b", names(edge.answer(protocol.CommandApply, created)))
	run.ok()

	s.start(configMap("a")+padded("big", 20_000), "apply -f -").exits(2, "stdin:4: ConfigMap big takes", "20000", "Nothing was sent.")
	s.start(many, "apply -f - -l env=prod").exits(2, "at most 2 objects", "Nothing was sent.")
	require.Len(t, s.commands("edge"), 6)
}

func TestACommandThatAProxyFindsTooLargeIsHalved(t *testing.T) {
	s := newSite(t)
	s.offline("edge")
	s.behindProxy(func(w http.ResponseWriter, r *http.Request) bool {
		if r.ContentLength > 2500 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		return r.ContentLength > 2500
	})
	s.start(padded("a", 2000)+padded("b", 2000)+shopNamespace, "apply -f - --wait=false").ok()
	var summaries []string
	for _, command := range s.commands("edge") {
		summaries = append(summaries, command.Summary)
	}
	require.Equal(t, []string{"Namespace shop", "ConfigMap a", "ConfigMap b"}, summaries)

	s.start(configMap("c")+padded("big", 3000), "apply -f -").exits(1, "Only a part was sent", "stdin:4: ConfigMap big", "A proxy")
}

func TestDeleteSendsOnlyIdentities(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	run := s.start("{apiVersion: v1, kind: Secret, metadata: {name: a, uid: elsewhere}, stringData: {password: x}}", "delete -f - -n shop")
	command := edge.next(protocol.CommandDelete)
	require.JSONEq(t, `{"objects":[{"apiVersion":"v1","kind":"Secret","namespace":"shop","name":"a"}]}`, string(command.Payload))
	edge.ack(command, bareOk)
	run.ok()

	edge.mirror(app(1, "True", ""))
	run = s.run("delete apps/web -n shop")
	require.Equal(t, []protocol.ObjectRef{web}, edge.answer(protocol.CommandDelete, protocol.ObjectResult{Outcome: protocol.OutcomeAbsent}))
	require.Equal(t, "App shop/web absent\n", run.ok())
	s.run("delete apps").exits(2, "KIND NAME")
	s.run("delete app other").exits(6, "app other not found in cluster edge")
}

func TestDiffTellsDifferencesFromFailures(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")

	run := s.start(configMap("a"), "diff -f -")
	edge.answer(protocol.CommandDiff, protocol.ObjectResult{Outcome: protocol.OutcomeConfigured, Diff: "-a: 1\n+a: 2\n"})
	require.Equal(t, "# ConfigMap shop/a would be configured\n-a: 1\n+a: 2\n", run.exits(7))

	run = s.start(configMap("a"), "diff -f -")
	edge.answer(protocol.CommandDiff, protocol.ObjectResult{Outcome: protocol.OutcomeUnchanged})
	require.Empty(t, run.ok("No differences."))

	run = s.start(configMap("a"), "diff -f -")
	edge.answer(protocol.CommandDiff, denied)
	require.Contains(t, run.exits(1), "would fail: PermissionDenied")

	run = s.start(configMap("a"), "diff -f -")
	edge.ack(edge.next(protocol.CommandDiff), bareOk)
	run.exits(1, "came without the differences")

	s.offline("away")
	run = s.start(configMap("a"), "diff -f - --all-clusters")
	edge.answer(protocol.CommandDiff, created)
	require.Equal(t, "# edge: ConfigMap shop/a would be created\n", run.exits(3, "cluster away is offline", "not asked"))
	require.Empty(t, s.commands("away"))
}

func TestThePartsOfAChangeShareASeriesAndEndWithItsWebhooks(t *testing.T) {
	s := newSite(t, func(config *platform.Config) { config.Limits.CommandObjects = 1 })
	edge := s.online("edge")
	const webhook = "---\n{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: hook}}\n"
	series := map[string]int{}
	for _, c := range []struct {
		verb        string
		commandType protocol.CommandType
		order       []string
	}{
		{"apply", protocol.CommandApply, []string{"Namespace", "ConfigMap", "Webhook"}},
		{"delete", protocol.CommandDelete, []string{"Webhook", "ConfigMap", "Namespace"}},
	} {
		s.start(configMap("a")+webhook+shopNamespace, c.verb+" -f - --wait=false").ok()
		for _, kind := range c.order {
			payload := decode[protocol.ApplyPayload](t, string(edge.next(c.commandType).Payload))
			require.Contains(t, string(payload.Objects[0]), kind)
			series[payload.Series]++
		}
	}
	require.Len(t, series, 2)
	require.NotContains(t, series, "")
}

func TestAnIncompleteCopyIsNotSent(t *testing.T) {
	s := newSite(t)
	s.online("edge")
	copied := string(protocol.MarkIncomplete([]byte(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"db"}}`)))
	s.start(copied, "apply -f -").exits(2, "stdin:1: Secret db", "apply the original manifest", "Nothing was sent.")
	require.Empty(t, s.commands("edge"))
	s.start(copied, "delete -f - --wait=false").ok()
}

func TestRefusalsByTheOwnersSettingsAreNotListedOneByOne(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	refused := denied
	refused.RefusedBy = "OPERATOR_ALLOWED_KINDS"
	for verb, commandType := range map[string]protocol.CommandType{"apply": protocol.CommandApply, "diff": protocol.CommandDiff} {
		run := s.start(configMap("a")+configMap("b"), verb+" -f -")
		edge.answer(commandType, refused)
		require.Empty(t, run.exits(1, refused.Message))
	}
}

func TestADiffAsksAgainForWhatDidNotFitInItsAnswer(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	// An answer has room for one diff, and never for that of "huge".
	answer := func() (names []string) {
		command := edge.next(protocol.CommandDiff)
		var results protocol.ObjectResults
		for i, object := range decode[protocol.ApplyPayload](t, string(command.Payload)).Objects {
			ref, err := protocol.RefOf(object)
			require.NoError(t, err)
			result := protocol.ObjectResult{ObjectRef: ref, Outcome: protocol.OutcomeCreated, DiffTruncated: i > 0 || ref.Name == "huge"}
			if i == 0 {
				result.Diff = "+" + ref.Name + "\n"
			}
			names, results.Objects = append(names, ref.Name), append(results.Objects, result)
		}
		edge.ack(command, protocol.Response{Status: protocol.AckOk, Payload: edge.encode(results)})
		return names
	}

	run := s.start(configMap("a")+configMap("huge")+configMap("b")+configMap("c"), "diff -f -")
	var asked []string
	for range 5 {
		asked = append(asked, strings.Join(answer(), ","))
	}
	require.Equal(t, []string{"a,huge,b,c", "huge,b,c", "huge", "b,c", "c"}, asked)
	created := func(name string) string { return fmt.Sprintf("# ConfigMap shop/%s would be created\n+%[1]s\n", name) }
	require.Equal(t, created("a")+created("huge")+"# the rest of this diff is too large for the path to the platform\n"+created("b")+created("c"), run.exits(7))
}

package cli_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (s *site) lastRollout() string {
	return decode[admin.List[admin.Rollout]](s.t, s.run("rollouts list -o json").ok()).Items[0].ID
}

func TestARolloutWaitsForAnOfflineClusterAndIsPickedUpAgain(t *testing.T) {
	s := newSite(t)
	near, far := s.online("near").labelled("prod"), s.offline("far").labelled("prod")
	s.offline("test").labelled("test")
	s.env["APPBAHN_CLUSTER"] = "test"

	run := s.start(configMap("a"), "apply -f - -l env=prod")
	near.answer(protocol.CommandApply, created)
	run.says("near: succeeded")
	run.interrupt()
	id := s.lastRollout()
	text := run.exits(130, "the change stays queued for 1 cluster", "rollouts watch "+id)
	require.Contains(t, text, "far: waiting; the cluster is offline")
	require.Contains(t, text, "1 of 2 succeeded, 1 waiting")
	require.NotContains(t, text+run.stderr.String(), "\r", "a pipe gets plain lines")
	require.Empty(t, s.commands("test"))

	require.Regexp(t, `far +Waiting \(offline\) .*\n +near +Succeeded`, s.run("rollouts get", id).ok())
	require.Regexp(t, id+` +apply-resource +env=prod .* 1 waiting`, s.run("rollouts list").ok())
	s.run("rollouts watch --timeout 50ms", id).exits(3, "timed out")

	run = s.run("rollouts watch", id)
	far.connect().answer(protocol.CommandApply, created)
	require.Contains(t, run.ok(), "2 of 2 succeeded")
	s.run("rollouts cancel", id).exits(1, "too late")
}

func TestAFailedClusterFailsARollout(t *testing.T) {
	s := newSite(t)
	good, bad := s.online("good"), s.online("bad")
	run := s.start(configMap("a"), "delete -f - --all-clusters")
	good.answer(protocol.CommandDelete, protocol.ObjectResult{Outcome: protocol.OutcomeDeleted})
	bad.answer(protocol.CommandDelete, denied)
	require.Contains(t, run.exits(1, "did not succeed in 1 of 2 clusters"), "bad: failed: PermissionDenied: the kind is not allowed")
}

func TestACancelledRolloutNamesWhatMayStillRun(t *testing.T) {
	s := newSite(t)
	busy := s.online("busy")
	s.offline("away")
	type report struct{ Commands []admin.RolloutCommand }
	text := s.start(configMap("a"), "apply -f - --all-clusters --wait=false -o json").ok("rollouts watch")
	require.Len(t, decode[admin.List[report]](t, text).Items[0].Commands, 2)
	busy.next(protocol.CommandApply)

	text = s.run("rollouts cancel", s.lastRollout()).ok()
	require.Regexp(t, `^busy: .*may still run\nrollout \S+ cancelled: 0 of 2 succeeded, 2 cancelled\n$`, text)
	s.run("rollouts watch", s.lastRollout()).exits(1)
	s.run("rollouts get no-such-id").exits(6)
}

func TestARolloutWaitsUntilEveryClusterIsReady(t *testing.T) {
	s := newSite(t)
	first, second := s.online("first"), s.online("second")
	run := s.start(string(app(0, "", "")), "apply -f - --all-clusters --wait-ready")
	first.answer(protocol.CommandApply, created)
	second.answer(protocol.CommandApply, created)
	first.mirror(app(1, "True", ""))
	run.says("first: App shop/web ready")
	second.mirror(app(1, "True", ""))
	require.Contains(t, run.ok(), "second: App shop/web ready")
}

func TestAnUnclearTargetSendsNothing(t *testing.T) {
	s := newSite(t)
	s.start(configMap("a"), "apply -f -").exits(6, "no cluster is approved yet")
	s.offline("one")
	s.offline("two")
	s.start(configMap("a"), "apply -f -").exits(2, "several clusters (one, two)")
	s.start(configMap("a"), "apply -f - -c one -l env=prod").exits(2, "only one of")
	s.start(configMap("a"), "apply -f - -c one -l", "").exits(2, "--selector is empty")
	s.start(configMap("a"), "apply -f - -c", "").exits(2, "--cluster is empty")
	s.start(configMap("a"), "apply -f - -l", "env in (").exits(2, "selector")
	s.start(configMap("a"), "apply -f - -l env=none").exits(6, "env=none")
	s.run("get -l env=none").exits(6, "env=none")
	s.start(configMap("a"), "apply -f - -c three").exits(6, "three")
	require.Empty(t, append(s.commands("one"), s.commands("two")...))
}

// rolloutAnsweredBetweenReads starts a rollout to the clusters near and far. Once it has
// started the verb, near succeeds after the totals were read and before the rows are.
func (s *site) rolloutAnsweredBetweenReads(verb string) *invocation {
	near := s.online("near")
	s.offline("far")
	s.start(configMap("a"), "apply -f - --all-clusters --wait=false").ok()
	command := near.next(protocol.CommandApply)
	id := s.lastRollout()
	asked, answered := make(chan struct{}), make(chan struct{})
	ask := sync.OnceFunc(func() { close(asked) })
	s.behindProxy(func(_ http.ResponseWriter, r *http.Request) bool {
		switch {
		case strings.HasSuffix(r.URL.Path, "/commands"):
			ask()
			<-answered
		case r.URL.Query().Has("wait"): // No later read may put the totals right.
			<-r.Context().Done()
		}
		return false
	})
	run := s.run(verb, id)
	<-asked
	defer close(answered)
	near.ack(command, bareOk)
	return run
}

func TestTheTotalsOfARolloutAgreeWithItsRows(t *testing.T) {
	t.Parallel()
	t.Run("watch", func(t *testing.T) {
		run := newSite(t).rolloutAnsweredBetweenReads("rollouts watch")
		run.says("near: succeeded")
		run.interrupt()
		require.Contains(t, run.exits(130, "stays queued for 1 cluster"), "1 of 2 succeeded, 1 waiting")
	})
	t.Run("get", func(t *testing.T) {
		run := newSite(t).rolloutAnsweredBetweenReads("rollouts get")
		require.Regexp(t, `(?s)1 of 2 succeeded, 1 waiting\n.*near +Succeeded`, run.ok())
	})
	t.Run("json", func(t *testing.T) {
		run := newSite(t).rolloutAnsweredBetweenReads("rollouts get -o json")
		require.Equal(t, admin.Progress{Total: 2, Succeeded: 1, Waiting: 1}, decode[admin.Rollout](t, run.ok()).Progress)
	})
	t.Run("cancel", func(t *testing.T) {
		run := newSite(t).rolloutAnsweredBetweenReads("rollouts cancel")
		require.Contains(t, run.ok(), "1 of 2 succeeded, 1 cancelled")
	})
}

package cli_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func stalledApp() []byte {
	return []byte(strings.Replace(string(app(1, "True", "no progress")), `"Ready"`, `"Stalled"`, 1))
}

func TestWaitReadyWaitsForAJobToComplete(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	job := func(status string) []byte {
		return fmt.Appendf(nil, `{"apiVersion":"batch/v1","kind":"Job","metadata":{"namespace":"shop","name":"migrate"},"status":{%s}}`, status)
	}
	edge.mirror(job(`"startTime":"2030-01-01T00:00:00Z","active":1`))

	run := s.start(string(job("")), "apply -f - --wait-ready")
	edge.answer(protocol.CommandApply, created)
	run.says("Waiting for Job shop/migrate: InProgress: the Job has not completed")
	edge.mirror(job(`"conditions":[{"type":"Complete","status":"True"}]`))
	require.Contains(t, run.ok(), "Job shop/migrate ready")
}

func TestAnOfflineClusterHidesNoOtherClustersVerdict(t *testing.T) {
	s := newSite(t)
	good, bad, away := s.online("good"), s.online("bad"), s.offline("away")
	good.mirror(app(1, "True", ""))
	bad.mirror(stalledApp())
	bad.warn("BackOff", "cannot pull web:1")

	run := s.start(string(app(0, "", "")), "apply -f - --all-clusters --wait-ready")
	good.answer(protocol.CommandApply, created)
	bad.answer(protocol.CommandApply, created)
	run.says("bad: not ready: Failed: App shop/web: no progress")
	run.says("good: App shop/web ready")
	run.interrupt()
	require.Contains(t, run.exits(130), "2 of 3 succeeded, 1 waiting; 1 ready")

	run = s.run("rollouts watch --wait-ready", s.lastRollout())
	run.says("bad: not ready")
	away.connect().answer(protocol.CommandApply, created)
	away.mirror(app(1, "True", ""))
	text := run.exits(1, "bad: App shop/web is not ready: Failed: no progress; last warning: BackOff: cannot pull web:1", "not ready in 1 of 3 clusters")
	require.Contains(t, text, "3 of 3 succeeded; 2 ready")

	type report struct{ Readiness []admin.ChangeReadiness }
	verdicts := decode[report](t, s.run("rollouts watch --wait-ready -o json", s.lastRollout()).exits(1)).Readiness
	require.Len(t, verdicts, 3)
	require.Equal(t, admin.ReadinessFailed, verdicts[1].Readiness)

	bad.mirror(app(1, "True", ""))
	s.run("rollouts watch --wait-ready", s.lastRollout()).ok()
}

func TestAFailedApplyInOneClusterDoesNotEndTheWaitForAnother(t *testing.T) {
	s := newSite(t)
	slow, refusing := s.online("slow"), s.online("refusing")
	slow.mirror(app(1, "False", "starting"))
	run := s.start(string(app(0, "", "")), "apply -f - --all-clusters --wait-ready")
	refusing.answer(protocol.CommandApply, denied)
	slow.answer(protocol.CommandApply, created)
	run.says("Waiting for slow: App shop/web: starting")
	slow.mirror(app(1, "True", ""))
	require.Contains(t, run.exits(1, "did not succeed in 1 of 2 clusters"), "slow: App shop/web ready")
}

func TestAWaitForReadinessIsPickedUpAgain(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	edge.mirror(app(1, "False", "starting"))
	run := s.start(string(app(0, "", "")), "apply -f - --all-clusters --wait-ready")
	edge.answer(protocol.CommandApply, created)
	run.says("Waiting for edge")
	run.interrupt()
	run.exits(130, "edge: App shop/web is not ready: InProgress: starting", "rollouts watch "+s.lastRollout()+" --wait-ready")
	s.run("rollouts watch --wait-ready --timeout 1ns", s.lastRollout()).exits(3, "timed out")

	run = s.run("commands get --wait-ready -o json", s.commands("edge")[0].CorrelationID)
	run.says("Waiting for App shop/web")
	edge.mirror(app(1, "True", ""))
	type report struct {
		admin.Command
		Readiness admin.ChangeReadiness
	}
	shown := decode[report](t, run.ok())
	require.Equal(t, admin.StateSucceeded, shown.State)
	require.Equal(t, admin.ReadinessReady, shown.Readiness.Readiness)
}

func TestAFailureInALaterPartEndsTheWaitForAnEarlierOne(t *testing.T) {
	s := newSite(t, func(c *platform.Config) { c.Limits.CommandObjects = 1 })
	edge := s.online("edge")
	edge.mirror(stalledApp())
	run := s.start(configMap("never-reported")+"---\n"+string(app(0, "", "")), "apply -f - --wait-ready")
	edge.answer(protocol.CommandApply, created)
	edge.answer(protocol.CommandApply, created)
	run.exits(1, "App shop/web is not ready: Failed", "applied, but not ready: 2 objects")
}

func TestAnAckWithoutResultsIsNeverTakenForReady(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	edge.mirror(app(1, "True", ""))
	run := s.start(string(app(0, "", "")), "apply -f - --wait-ready")
	edge.ack(edge.next(protocol.CommandApply), bareOk)
	require.NotContains(t, run.exits(1, "is not known to be ready: the cluster's answer came without a result for each object"), "ready")
}

func TestOnlyAnApplyCanBeAwaitedUntilReady(t *testing.T) {
	s := newSite(t)
	s.offline("edge")
	s.run("resync --all-clusters --wait=false").ok()
	s.run("rollouts watch --wait-ready", s.lastRollout()).exits(2, "--wait-ready is for an apply")
	s.run("commands get --wait-ready", s.commands("edge")[0].CorrelationID).exits(2, "is a full-resync")
}

func TestWaitReadySaysThatAPlatformIsTooOld(t *testing.T) {
	s := newSite(t)
	edge := s.online("edge")
	s.behindProxy(func(_ http.ResponseWriter, r *http.Request) bool {
		r.URL.Path = strings.Replace(r.URL.Path, "/readiness", "/no/such/route", 1)
		return false
	})
	for _, target := range []string{"-c edge", "--all-clusters"} {
		run := s.start(configMap("a"), "apply -f - --wait-ready "+target)
		edge.answer(protocol.CommandApply, created)
		run.exits(1, "the platform is too old", "Upgrade the platform")
	}
}

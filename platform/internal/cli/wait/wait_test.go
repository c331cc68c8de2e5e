package wait_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/cli/exit"
	"github.com/appbahn/tunnel/platform/internal/cli/output"
	"github.com/appbahn/tunnel/platform/internal/cli/wait"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// platform answers at once, with what it returns for the last part of a path.
type platform func(route string, elapsed time.Duration) any

// start returns a waiter with a timeout of a minute, its context, and all that it prints.
func (p platform) start(t *testing.T) (context.Context, wait.Waiter, *strings.Builder) {
	t.Helper()
	started := time.Now()
	client, err := admin.NewClient("https://platform.example", "token", &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
		reply := httptest.NewRecorder()
		err := json.NewEncoder(reply).Encode(p(path.Base(r.URL.Path), time.Since(started)))
		return reply.Result(), err
	})})
	require.NoError(t, err)
	var printed strings.Builder
	waiter := wait.Waiter{Client: client, Out: output.New(&printed, &printed), Timeout: time.Minute}
	ctx, stop := waiter.Start(t.Context())
	t.Cleanup(stop)
	return ctx, waiter, &printed
}

type transport func(*http.Request) (*http.Response, error)

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) { return t(r) }

var web = protocol.ObjectRef{APIVersion: "v1", Kind: "Service", Name: "web"}

func TestACommandThatOutlastsTheTimeoutStaysQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, waiter, _ := platform(func(string, time.Duration) any {
			return admin.Command{CorrelationID: "c1", ClusterName: "edge", State: admin.StateDelivered}
		}).start(t)
		started, command := time.Now(), admin.Command{CorrelationID: "c1", State: admin.StateQueued}
		require.NoError(t, waiter.Command(ctx, &command))
		require.Equal(t, time.Minute, time.Since(started))
		require.Equal(t, admin.StateDelivered, command.State)

		err := waiter.Check(ctx, command)
		require.EqualError(t, err, "timed out after 1m0s: command c1 stays queued for cluster edge")
		require.Equal(t, exit.Unfinished, exit.CodeOf(err))
		require.EqualError(t, waiter.Answer(ctx, &command), "timed out after 1m0s: cluster edge did not answer")
	})
}

func TestAClusterIsReadAtLeastEverySecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, waiter, _ := platform(func(_ string, elapsed time.Duration) any { return admin.Cluster{Online: elapsed >= 30*time.Second} }).start(t)
		started := time.Now()
		_, err := waiter.Cluster(ctx, "edge", "it is offline", func(cluster *admin.Cluster) bool { return cluster.Online })
		require.NoError(t, err)
		require.WithinRange(t, time.Now(), started.Add(30*time.Second), started.Add(31*time.Second))

		_, err = waiter.Cluster(ctx, "edge", "it is online", func(cluster *admin.Cluster) bool { return !cluster.Online })
		require.EqualError(t, err, "timed out after 1m0s: it is online")
		require.Equal(t, time.Minute, time.Since(started), "the waits share one timeout")
	})
}

func TestTheMirrorGetsHalfASecondForAllObjects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, waiter, _ := platform(func(string, time.Duration) any {
			return admin.List[admin.Resource]{Items: []admin.Resource{{APIVersion: "v1", Kind: "Service", Name: "web", Generation: 1}}}
		}).start(t)
		for generation, want := range map[int64]time.Duration{1: 0, 2: 500 * time.Millisecond} {
			applied := protocol.ObjectResult{ObjectRef: web, Generation: generation}
			payload, err := json.Marshal(protocol.ObjectResults{Objects: []protocol.ObjectResult{applied, applied}})
			require.NoError(t, err)
			started := time.Now()
			waiter.Mirror(ctx, []admin.Command{{Type: protocol.CommandApply, Response: &protocol.Response{Payload: payload}}})
			require.Equal(t, want, time.Since(started))
		}
	})
}

func TestEachStateOfAnObjectIsShownOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, waiter, printed := platform(func(_ string, elapsed time.Duration) any {
			readiness := admin.ReadinessInProgress
			if elapsed > 10*time.Second {
				readiness = admin.ReadinessReady
			}
			return admin.ChangeReadiness{Readiness: readiness, Objects: []admin.ObjectReadiness{{Object: web, Readiness: readiness}}}
		}).start(t)
		_, err := waiter.Ready(ctx, []admin.Command{{CorrelationID: "c1"}})
		require.NoError(t, err)
		require.Equal(t, "Waiting for Service web: InProgress\nService web ready\n", printed.String())
	})
}

func TestARolloutsFailureDecidesTheCodeAndABarReplacesItsSuccesses(t *testing.T) {
	rollout := admin.Rollout{ID: "r1", Progress: admin.Progress{Total: 3}}
	answers := platform(func(route string, _ time.Duration) any {
		if route != "commands" {
			return rollout
		}
		return admin.List[admin.Command]{Items: []admin.Command{
			{ClusterName: "away", State: admin.StateQueued}, {ClusterName: "bad", State: admin.StateFailed}, {ClusterName: "good", State: admin.StateSucceeded},
		}}
	})
	for columns, successLines := range map[int]int{0: 1, 80: 0} {
		synctest.Test(t, func(t *testing.T) {
			ctx, waiter, printed := answers.start(t)
			waiter.Out.Columns = columns
			report, err := waiter.Rollout(ctx, rollout, false)
			require.EqualError(t, err, "the change did not succeed in 1 of 3 clusters\ntimed out after 1m0s: the change stays queued for 1 cluster")
			require.Equal(t, exit.Failed, exit.CodeOf(err))
			require.Equal(t, admin.Progress{Total: 3, Waiting: 1, Failed: 1, Succeeded: 1}, report.Progress)
			require.Equal(t, 1, strings.Count(printed.String(), "bad: failed\n"))
			require.Equal(t, successLines, strings.Count(printed.String(), "good: succeeded\n"))
			require.Equal(t, columns > 0, strings.Contains(printed.String(), "[========xxxxxxxx        ]"))
		})
	}
}

package statusevent

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/lru"

	"github.com/appbahn/tunnel/protocol"
)

func TestASourceWaitsForTheMirrorAndWatchesAgainAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listed, watches := make(chan struct{}), make(chan time.Time, 1)
		s := source[*corev1.Pod]{watch: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			watches <- time.Now()
			return nil, errors.New("connection refused")
		}}
		go func() { assert.NoError(t, s.runnable(listed, slog.New(slog.DiscardHandler)).Start(t.Context())) }()
		time.Sleep(time.Hour)
		require.Empty(t, watches)

		close(listed)
		last := <-watches
		for range 5 {
			next := <-watches
			require.WithinRange(t, next, last.Add(rewatchAfter), last.Add(2*rewatchAfter))
			last = next
		}
	})
}

func TestAWarningThatLastsIsRepeatedEveryFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var reported []time.Duration
		w := &warnings{reported: lru.New(10), report: func(protocol.StatusEvent) { reported = append(reported, time.Since(start)) }}
		for range 12 {
			w.reportOnce(protocol.ObjectRef{UID: "web"}, "BackOff", "it keeps exiting", time.Time{})
			time.Sleep(time.Minute)
		}
		require.Equal(t, []time.Duration{0, 5 * time.Minute, 10 * time.Minute}, reported)
	})
}

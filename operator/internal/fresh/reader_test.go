package fresh_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/internal/fresh"
)

func TestLateCallersShareTheNextReadAndNotTheRunningOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads, release := 0, make(chan struct{})
		reader := fresh.NewReader(time.Minute, func(context.Context) (int, error) {
			reads++
			<-release
			return reads, nil
		})
		var callers sync.WaitGroup
		for _, want := range []int{1, 2, 2, 2} {
			callers.Go(func() {
				got, err := reader.Read(t.Context())
				assert.NoError(t, err)
				assert.Equal(t, want, got)
			})
			synctest.Wait()
		}
		close(release)
		callers.Wait()
		require.Equal(t, 2, reads)
	})
}

func TestACallerThatGivesUpDoesNotEndTheReadOfOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		readErrors := make(chan error, 1)
		reader := fresh.NewReader(time.Minute, func(ctx context.Context) (int, error) {
			<-ctx.Done()
			readErrors <- ctx.Err()
			return 0, nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := reader.Read(ctx)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, <-readErrors, context.DeadlineExceeded)
	})
}

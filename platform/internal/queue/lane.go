package queue

import (
	"context"
	"sync/atomic"

	"github.com/appbahn/tunnel/platform/internal/store"
)

// concurrentLanes is the share of the database pool that may wait for locked queues.
const concurrentLanes = 4

// lane holds the submissions that must wait for their cluster's lock, apart from everyone else's.
type lane struct {
	group *enqueueGroup
	// blocked sends the cluster's next commands straight here, until a write gets through.
	blocked atomic.Bool
}

func (s *Service) enqueueInLane(ctx context.Context, submission *store.Submission) error {
	l, release := s.lanes.Acquire(submission.ClusterName, s.newLane)
	defer release()
	l.blocked.Store(true)
	_, err := l.group.Do(ctx, submission)
	return err
}

func (s *Service) newLane() *lane {
	l := &lane{}
	l.group = s.newEnqueueGroup(func(ctx context.Context, submissions []*store.Submission, maxUnfinished int64) error {
		if err := s.laneSlots.Acquire(ctx, 1); err != nil {
			return err
		}
		defer s.laneSlots.Release(1)
		err := s.Store.Enqueue(ctx, submissions, maxUnfinished)
		l.blocked.Store(err != nil)
		return err
	})
	return l
}

package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol/admin"
)

// A reader that follows the numbers must never see one before all lower ones.
func TestNumbersFollowCommitOrderAcrossReplicas(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, d database) {
		const writers, each = 4, 25
		reader := d.open(t)
		approve(t, reader, "a", "b")
		var group errgroup.Group
		for range writers {
			replica := d.open(t)
			group.Go(func() error {
				for range each {
					both := []*store.Submission{
						{ClusterName: "b", Commands: []*store.Command{newCommand("b", "{}")}},
						{ClusterName: "a", Commands: []*store.Command{newCommand("a", "{}"), newCommand("a", "{}")}},
					}
					if err := replica.TryEnqueue(t.Context(), both, roomy); err != nil {
						return err
					}
					if both[0].Decided {
						continue
					}
					if err := replica.Enqueue(t.Context(), both, roomy); err != nil {
						return err
					}
				}
				return nil
			})
		}
		written := make(chan error, 1)
		go func() { written <- group.Wait() }()
		for done := false; !done; {
			select {
			case err := <-written:
				require.NoError(t, err)
				done = true
			case <-time.After(5 * time.Millisecond):
			}
			for i, number := range sequences(backlog(t, reader, "a")) {
				require.EqualValues(t, i+1, number)
			}
		}
		require.Len(t, backlog(t, reader, "a"), 2*writers*each)
		require.Len(t, backlog(t, reader, "b"), writers*each)
	})
}

func keyed(cluster, key, hash string) *store.Command {
	command := newCommand(cluster, "{}")
	command.IdempotencyKey, command.RequestHash = &key, []byte(hash)
	return command
}

func TestAnIdempotencyKeyNamesOneRequest(t *testing.T) {
	onBoth(t, func(t *testing.T, s *store.Store) {
		first := enqueue(t, s, keyed("a", "k", "one"))

		repeat := submit(t, s, roomy, keyed("a", "k", "one"))
		require.NoError(t, repeat.Err)
		require.Empty(t, repeat.Added)
		require.Equal(t, first.ID, repeat.Commands[0].ID)

		require.ErrorIs(t, submit(t, s, roomy, newCommand("a", "{}"), keyed("a", "k", "two")).Err, store.ErrIdempotency)
		require.NoError(t, submit(t, s, roomy, keyed("b", "k", "two")).Err, "a key belongs to its cluster")
		require.Len(t, submit(t, s, roomy, keyed("a", "new", "x"), keyed("a", "new", "x")).Added, 1)
		require.Equal(t, []int64{1, 2}, sequences(backlog(t, s, "a")), "a repeat or a refusal takes no number")
	})
}

func TestTheLimitCountsOnlyUnfinishedCommands(t *testing.T) {
	onBoth(t, func(t *testing.T, s *store.Store) {
		first, second := newCommand("a", "{}"), newCommand("a", "{}")
		require.NoError(t, submit(t, s, 2, first, second).Err)
		var full *store.QueueFullError
		require.ErrorAs(t, submit(t, s, 2, newCommand("a", "{}")).Err, &full)
		require.NoError(t, submit(t, s, 2, newCommand("b", "{}")).Err)

		ack(t, s, second)
		require.ErrorAs(t, submit(t, s, 2, newCommand("a", "{}"), newCommand("a", "{}")).Err, &full, "all or none")
		require.NoError(t, submit(t, s, 2, newCommand("a", "{}")).Err)
		require.Equal(t, []int64{1, 3}, sequences(backlog(t, s, "a")))
	})
}

func TestAnUnknownClusterFailsAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, s *store.Store) {
		group := []*store.Submission{
			{ClusterName: "nobody", Commands: []*store.Command{newCommand("nobody", "{}")}},
			{ClusterName: "a", Commands: []*store.Command{newCommand("a", "{}")}},
		}
		require.NoError(t, s.Enqueue(t.Context(), group, roomy))
		require.ErrorIs(t, group[0].Err, store.ErrNotFound)
		require.Equal(t, []int64{1}, sequences(group[1].Added))
	})
}

func TestALockedQueueIsLeftToTheSlowPath(t *testing.T) {
	t.Parallel()
	d := newPostgres(t)
	s := d.open(t)
	approve(t, s, "a")
	tx := must(d.raw.BeginTx(t.Context(), nil))(t)
	held := submit(t, s.Join(t.Context(), tx), roomy, newCommand("a", "{}"))
	require.NoError(t, held.Err)

	waiting := []*store.Submission{{ClusterName: "a", Commands: []*store.Command{newCommand("a", "{}")}}}
	require.NoError(t, s.TryEnqueue(t.Context(), waiting, roomy))
	require.False(t, waiting[0].Decided)

	require.NoError(t, tx.Rollback())
	require.NoError(t, s.Enqueue(t.Context(), waiting, roomy))
	stored := backlog(t, s, "a")
	require.Equal(t, []int64{1}, sequences(stored))
	require.Equal(t, waiting[0].Commands[0].ID, stored[0].ID)
}

func TestACommandWithAnActorIsAudited(t *testing.T) {
	onBoth(t, func(t *testing.T, s *store.Store) {
		command := newCommand("a", "{}")
		command.Actor, command.Summary = "deployer", "App shop/web"
		require.NoError(t, submit(t, s, roomy, command, newCommand("a", "{}")).Err)
		trail := must(s.ListAudit(t.Context(), admin.AuditFilter{}, firstPage))(t).Items
		require.Len(t, trail, 1)
		require.Equal(t, []string{"deployer", store.ActionEnqueue, "a", command.ID, "ping App shop/web"},
			[]string{trail[0].Actor, trail[0].Action, trail[0].ClusterName, trail[0].Target, trail[0].Detail})
	})
}

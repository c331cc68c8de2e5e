package mirror

import (
	"context"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/queue"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

// writer applies one batch to one cluster.
type writer struct {
	tx     *store.Store
	report *store.Report
	// inForce is written last, since heartbeats wait for the cluster's row.
	inForce     *store.Revisions
	addedEvents bool
}

func (s *Service) apply(ctx context.Context, tx *store.Store, caller *cluster.Caller, sequence int64, events []event) error {
	report, err := tx.LockReport(ctx, caller.Cluster.Name)
	if err != nil {
		return err
	}
	// Read again under the lock: a new instance may have opened a stream and reported since.
	current, err := tx.Cluster(ctx, report.ClusterName)
	if err != nil {
		return err
	}
	if err := CheckInstance(current.InstanceID, caller.InstanceID); err != nil || isRepeat(report, caller.InstanceID, sequence) {
		return err
	}
	if report.InstanceID != caller.InstanceID {
		report.InstanceID, report.Sequence = caller.InstanceID, 0
		if err := tx.ForgetSyncs(ctx, report.ClusterName); err != nil {
			return err
		}
	}
	w := &writer{tx: tx, report: report}
	for _, event := range events {
		if event.store == nil {
			continue
		}
		report.Mark++
		if err := event.store(ctx, w); err != nil {
			return err
		}
	}
	if sequence > report.Sequence+1 {
		if err := s.askForResync(ctx, tx, report.ClusterName); err != nil {
			return err
		}
	}
	report.Sequence = max(report.Sequence, sequence)
	return w.finish(ctx, s.maxEvents)
}

func (s *Service) askForResync(ctx context.Context, tx *store.Store, name string) error {
	if asked, err := tx.HasUnfinished(ctx, name, protocol.CommandFullResync); asked || err != nil {
		return err
	}
	s.log.Info("Event batches are missing; asking for a full resync", "cluster", name)
	_, err := s.queue.EnqueueIn(ctx, tx, name, queue.Request{Type: protocol.CommandFullResync})
	if refusal.Is(err, protocol.CodeQueueFull) {
		// Refusing the batch would lose more; the operator also resyncs by itself.
		return nil
	}
	return err
}

func (w *writer) finish(ctx context.Context, maxEvents int) error {
	if w.addedEvents {
		if err := w.tx.TrimEvents(ctx, w.report.ClusterName, maxEvents); err != nil {
			return err
		}
	}
	if err := w.tx.SaveReport(ctx, w.report); err != nil || w.inForce == nil {
		return err
	}
	return w.tx.SetRevisionsInForce(ctx, w.report.ClusterName, *w.inForce)
}

func (w *writer) putResources(ctx context.Context, resources []store.Resource) error {
	now := dbtime.Now()
	for i := range resources {
		resources[i].ClusterName, resources[i].Mark, resources[i].ObservedAt = w.report.ClusterName, w.report.Mark, now
	}
	return w.tx.PutResources(ctx, resources)
}

func (w *writer) addChunk(ctx context.Context, chunk store.SyncChunk) error {
	chunk.ClusterName, chunk.Mark = w.report.ClusterName, w.report.Mark
	whole, err := w.tx.AddSyncChunk(ctx, chunk)
	if whole {
		w.report.LastFullSyncAt = new(dbtime.Now())
	}
	return err
}

package dispatch

import (
	"context"

	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

func (s *Session) pushSnapshots() error {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	config, policy, err := s.changedSnapshots(ctx)
	if err != nil {
		return err
	}
	s.snapshotsDue, s.carried = false, s.carried || config != nil || policy != nil
	if config != nil {
		err = sendJSON(s, protocol.FrameAdminConfig, config)
	}
	if policy != nil && err == nil {
		err = sendJSON(s, protocol.FrameQuotaRBAC, policy)
	}
	return err
}

// startingRevisions returns what a new session counts as sent: the operator's
// revisions, but 0 where nothing is stored, since then nothing is to be sent.
func startingRevisions(stored store.Revisions, query protocol.StreamQuery) (sent store.Revisions) {
	if stored.AdminConfig != 0 {
		sent.AdminConfig = query.LastAdminConfigRevision
	}
	if stored.QuotaRBAC != 0 {
		sent.QuotaRBAC = query.LastQuotaRBACRevision
	}
	return sent
}

// changedSnapshots returns the stored snapshots that the operator lacks, and
// counts them as sent. It never returns the empty one that stands for none,
// which would clear a cluster that the platform has only forgotten.
func (s *Session) changedSnapshots(ctx context.Context) (*protocol.Snapshot[protocol.AdminConfig], *protocol.Snapshot[protocol.QuotaRBAC], error) {
	config, err := store.LoadSnapshot[protocol.AdminConfig](ctx, s.hub.Store, s.cluster)
	if err != nil {
		return nil, nil, err
	}
	policy, err := store.LoadSnapshot[protocol.QuotaRBAC](ctx, s.hub.Store, s.cluster)
	if err != nil {
		return nil, nil, err
	}
	sent := s.sentRevisions
	s.sentRevisions = store.Revisions{AdminConfig: config.Revision, QuotaRBAC: policy.Revision}
	if config.Revision == 0 || config.Revision == sent.AdminConfig {
		config = nil
	}
	if policy.Revision == 0 || policy.Revision == sent.QuotaRBAC {
		policy = nil
	}
	return config, policy, nil
}

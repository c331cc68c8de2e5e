package dispatch

import (
	"context"

	"github.com/appbahn/tunnel/platform/internal/snapshot"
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

// changedSnapshots returns the snapshots that the operator lacks, and counts them as sent.
func (s *Session) changedSnapshots(ctx context.Context) (*protocol.Snapshot[protocol.AdminConfig], *protocol.Snapshot[protocol.QuotaRBAC], error) {
	config, err := snapshot.Load[protocol.AdminConfig](ctx, s.hub.Store, s.cluster)
	if err != nil {
		return nil, nil, err
	}
	policy, err := snapshot.Load[protocol.QuotaRBAC](ctx, s.hub.Store, s.cluster)
	if err != nil {
		return nil, nil, err
	}
	sent := s.sentRevisions
	s.sentRevisions = store.Revisions{AdminConfig: config.Revision, QuotaRBAC: policy.Revision}
	if config.Revision == sent.AdminConfig {
		config = nil
	}
	if policy.Revision == sent.QuotaRBAC {
		policy = nil
	}
	return config, policy, nil
}

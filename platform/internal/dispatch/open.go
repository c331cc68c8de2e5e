package dispatch

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/safetext"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/platform/internal/uuidv7"
	"github.com/appbahn/tunnel/protocol"
)

// KeepaliveSeconds returns K as the APIs state it.
func (h *Hub) KeepaliveSeconds() int { return int(math.Ceil(h.Keepalive.Seconds())) }

// Open begins a session, or continues a polled one, for a cluster whose token
// was checked. The query holds the token's instance and the agreed version.
// The caller must Attach the session.
func (h *Hub) Open(ctx context.Context, identity *store.Identity, query protocol.StreamQuery) (*Session, error) {
	query.ClusterUID = safetext.Clip(query.ClusterUID, 128)
	if err := h.checkPin(ctx, identity, query.ClusterUID); err != nil {
		return nil, err
	}
	unlock, err := h.opening.Lock(ctx, identity.Name)
	if err != nil {
		return nil, err
	}
	defer unlock()

	session, err := h.resumeOrBegin(ctx, identity, query)
	if err != nil {
		return nil, err
	}
	if err := session.prepare(ctx, query); err != nil {
		return nil, err
	}
	if !h.add(session) {
		return nil, refusal.ErrShuttingDown
	}
	// What changed since prepare read the head found no session to wake.
	h.changed.Add(session.cluster)
	return session, nil
}

func (h *Hub) checkPin(ctx context.Context, identity *store.Identity, clusterUID string) error {
	if clusterUID == "" || identity.ClusterUID == "" || clusterUID == identity.ClusterUID {
		return nil
	}
	if err := h.Store.NoteCopiedKey(ctx, identity.Name, clusterUID); err != nil {
		return err
	}
	h.Log.Warn("Refused a key that was copied to another Kubernetes cluster", "cluster", identity.Name, "clusterUid", clusterUID)
	return refusal.New(protocol.CodeCopiedKey,
		"the key of %s belongs to another Kubernetes cluster: give this one its own name and key, or, if the key has moved here, "+
			"run: appbahnctl clusters approve %[1]s --fingerprint %s", identity.Name, identity.Fingerprint)
}

func (h *Hub) resumeOrBegin(ctx context.Context, identity *store.Identity, query protocol.StreamQuery) (*Session, error) {
	session := &Session{
		hub: h, cluster: identity.Name, poll: query.Poll, done: make(chan struct{}), draining: true,
		uplink: slices.Contains(query.Features, protocol.FeatureUplink),
	}
	if query.Poll && query.SessionID != "" && query.OperatorInstanceID == identity.InstanceID {
		heads, err := h.Store.Heads(ctx, []string{identity.Name})
		if err != nil {
			return nil, err
		}
		if head := heads[identity.Name]; head.SessionID == query.SessionID && query.After >= 0 && query.After <= head.LastSequence {
			session.id, session.cursor = head.SessionID, query.After
			return session, nil
		}
	}
	if h.isClosed() {
		return nil, refusal.ErrShuttingDown
	}
	session.id = uuidv7.New()
	opened, err := h.Store.OpenSession(ctx, session.id, identity.Fingerprint, query)
	if err != nil {
		return nil, err
	}
	if !opened {
		return nil, changedMeanwhile(identity.Name)
	}
	h.Bus.ChangedElsewhere(identity.Name)
	h.Metrics.SessionsOpened.Inc()
	h.Log.Info("Session opened", "cluster", identity.Name, "session", session.id, "mode", session.mode())
	return session, nil
}

func changedMeanwhile(name string) error {
	return refusal.New(protocol.CodeUnavailable,
		"cluster %s changed while its stream was opening; connect again", name)
}

func (h *Hub) isClosed() bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.closed
}

// prepare reads where the session starts and builds its hello-ack.
func (s *Session) prepare(ctx context.Context, query protocol.StreamQuery) error {
	heads, err := s.hub.Store.Heads(ctx, []string{s.cluster})
	if err != nil {
		return err
	}
	head, exists := heads[s.cluster]
	if !exists {
		return changedMeanwhile(s.cluster)
	}
	s.known, s.knownAt = head.LastSequence, time.Now()
	s.sentRevisions = startingRevisions(head.Revisions, query)
	s.hello = &protocol.HelloAck{
		SessionID: s.id, ProtocolVersion: query.ProtocolVersion, KeepaliveSeconds: s.hub.KeepaliveSeconds(),
		Features:   []string{protocol.FeatureBatchAck, protocol.FeatureUplink, protocol.FeaturePoll, protocol.FeatureGzip, protocol.FeatureCapabilities},
		ServerTime: dbtime.Now(),
	}
	if head.Revisions != s.sentRevisions {
		if s.hello.AdminConfig, s.hello.QuotaRBAC, err = s.changedSnapshots(ctx); err != nil {
			return err
		}
	}
	if s.cursor > 0 {
		if err := s.recount(ctx); err != nil {
			return err
		}
	}
	report, err := s.hub.Store.Report(ctx, s.cluster)
	if err != nil {
		return err
	}
	s.hello.EventSequence = report.SequenceOf(query.OperatorInstanceID)
	return nil
}

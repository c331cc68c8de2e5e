// Package cluster decides who may use the tunnel: registration, approval, and
// the check of each token against the stored keys.
package cluster

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/appbahn/tunnel/platform/internal/batch"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

// concurrentRegistrations is the share of the database pool that callers without a token can hold.
const concurrentRegistrations = 2

// Bus wakes a changed cluster's stream, on whichever replica has it; see package wake.
type Bus interface {
	Changed(clusterNames ...string)
	ChangedOnCommit(ctx context.Context, tx *store.Store, clusterName string) error
}

// Config holds the ways in which a key approves itself, and the limits on keys that wait.
type Config struct {
	// Keepalive is the keepalive interval, which tells whether a cluster is online.
	Keepalive time.Duration
	// LocalKey returns the PEM of the key that approves itself, or nothing. It may be nil.
	LocalKey func(context.Context) ([]byte, error)
	// Rule may approve a name that has no approved key.
	Rule func(ctx context.Context, request protocol.RegisterRequest, fingerprint string) (bool, error)

	PendingKeysPerSecond, PendingKeysBurst, PendingKeysPerName, PendingKeys int

	PendingKeyTTL time.Duration
}

// Service holds the rules about clusters and their keys.
type Service struct {
	store  *store.Store
	bus    Bus
	log    *slog.Logger
	config Config

	prompt, unhurried *batch.Group[string, *store.Identity]
	verified          *tokenCache
	localFingerprint  func(context.Context) (string, error)
	registering       *semaphore.Weighted
	newKeys           *rate.Limiter
}

// New returns the service.
func New(db *store.Store, bus Bus, log *slog.Logger, config Config) *Service {
	s := &Service{
		store: db, bus: bus, log: log, config: config,
		verified: newTokenCache(), registering: semaphore.NewWeighted(concurrentRegistrations),
		newKeys: rate.NewLimiter(rate.Limit(config.PendingKeysPerSecond), config.PendingKeysBurst),
	}
	s.prompt = &batch.Group[string, *store.Identity]{Flush: s.readIdentities}
	s.unhurried = &batch.Group[string, *store.Identity]{Flush: s.readIdentities, Spacing: 40 * time.Millisecond}
	// Shared and spaced, so that a flood of registrations is no flood at the Kubernetes API.
	s.localFingerprint = batch.Shared(50*time.Millisecond, s.readLocalFingerprint)
	return s
}

func (s *Service) readIdentities(ctx context.Context, names []string) ([]*store.Identity, error) {
	byName, err := s.store.Identities(ctx, names)
	identities := make([]*store.Identity, len(names))
	for i, name := range names {
		identities[i] = byName[name]
	}
	return identities, err
}

// NotFound returns the refusal for a cluster that does not exist.
func NotFound(name string) error { return refusal.NotFound("cluster", name) }

// OrNotFound turns the store's ErrNotFound into [NotFound], and returns any other error as it is.
func OrNotFound(name string, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return NotFound(name)
	}
	return err
}

// Negotiate returns the protocol version to use with a peer, or refuses the peer.
func Negotiate(minVersion, maxVersion int) (int, error) {
	ours, theirs := protocol.Supported(), protocol.PeerRange(minVersion, maxVersion)
	version, ok := ours.Negotiate(theirs)
	if !ok {
		return 0, refusal.New(protocol.CodeVersion,
			"the operator speaks protocol versions %s and the platform %s: upgrade the older of the two", theirs, ours)
	}
	return version, nil
}

package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

// touchInterval keeps an operator that asks again and again from causing a write each time.
const touchInterval = 30 * time.Second

func findKey(keys []store.OfferedKey, fingerprint string) *store.OfferedKey {
	if i := slices.IndexFunc(keys, func(key store.OfferedKey) bool { return key.Fingerprint == fingerprint }); i >= 0 {
		return &keys[i]
	}
	return nil
}

func isRejected(ctx context.Context, tx *store.Store, name, fingerprint string) (bool, error) {
	keys, err := tx.OfferedKeys(ctx, name)
	key := findKey(keys, fingerprint)
	return key != nil && key.Rejected, err
}

// offer lists a key for an admin to approve.
func (s *Service) offer(ctx context.Context, r *registration) (protocol.ClusterStatus, error) {
	keys, err := s.store.OfferedKeys(ctx, r.ClusterName)
	if err != nil {
		return "", err
	}
	if known := findKey(keys, r.key.fingerprint); known != nil {
		if time.Since(known.LastSeenAt) > min(touchInterval, s.config.PendingKeyTTL/4) {
			err = s.store.TouchOfferedKey(ctx, known)
		}
		if known.Rejected {
			r.detail = "an admin rejected this key"
			return protocol.StatusRevoked, err
		}
		return protocol.StatusPending, err
	}
	counted := !r.local && r.joinToken == nil
	if counted {
		if err := s.checkRoomInName(r.ClusterName, keys); err != nil {
			return "", err
		}
		if !s.newKeys.Allow() {
			return "", refusal.Retry(protocol.CodeRateLimited, time.Second,
				"over the limit of %d new keys a second (Config.Limits.PendingKeysPerSecond)", s.config.PendingKeysPerSecond)
		}
	}
	status := protocol.StatusPending
	err = s.store.Tx(ctx, func(tx *store.Store) (err error) {
		status, err = s.addOffer(ctx, tx, r, counted)
		return err
	})
	if err == nil && status == protocol.StatusPending {
		s.log.Info("A key waits for approval", "cluster", r.ClusterName, "fingerprint", r.key.fingerprint)
	}
	return status, err
}

// addOffer looks again under the locks, since the first look was only to refuse cheaply.
func (s *Service) addOffer(ctx context.Context, tx *store.Store, r *registration, counted bool) (protocol.ClusterStatus, error) {
	cluster, err := lockOrCreate(ctx, tx, r.ClusterName)
	if err != nil {
		return "", err
	}
	if cluster.Fingerprint == r.key.fingerprint {
		return cluster.Status, nil
	}
	keys, err := tx.OfferedKeys(ctx, r.ClusterName)
	if err != nil || findKey(keys, r.key.fingerprint) != nil {
		return protocol.StatusPending, err
	}
	if counted {
		if err := s.checkRoomInName(r.ClusterName, keys); err != nil {
			return "", err
		}
		if err := s.checkRoomInAll(ctx, tx); err != nil {
			return "", err
		}
	}
	now := dbtime.Now()
	return protocol.StatusPending, tx.SaveOfferedKey(ctx, &store.OfferedKey{
		ClusterName: r.ClusterName, Fingerprint: r.key.fingerprint, PublicKey: r.key.pem, FirstSeenAt: now, LastSeenAt: now,
	})
}

func (s *Service) checkRoomInName(name string, keys []store.OfferedKey) error {
	pending := 0
	for _, key := range keys {
		if !key.Rejected {
			pending++
		}
	}
	if pending < s.config.PendingKeysPerName {
		return nil
	}
	return refusal.Retry(protocol.CodeTooManyPending, 30*time.Second,
		"%s is at the limit of %d pending keys (Config.Limits.PendingKeysPerName): reject some, or use a join token", name, s.config.PendingKeysPerName)
}

func (s *Service) checkRoomInAll(ctx context.Context, tx *store.Store) error {
	if err := tx.Serialize(ctx, "pending-keys"); err != nil {
		return err
	}
	count, err := tx.CountOfferedKeys(ctx)
	if err != nil || count < int64(s.config.PendingKeys) {
		return err
	}
	return refusal.Retry(protocol.CodeTooManyPending, 30*time.Second,
		"the platform is at the limit of %d pending keys (Config.Limits.PendingKeys): delete some pending clusters, or use a join token", s.config.PendingKeys)
}

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/appbahn/tunnel/platform/internal/apitoken"
	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
	"github.com/appbahn/tunnel/protocol/token"
)

// registration is one request, with what is known about its key.
type registration struct {
	protocol.RegisterRequest
	key publicKey
	// local holds if the key is that of the operator beside the platform.
	local      bool
	joinToken  *store.JoinToken
	ruleAllows bool
	// detail explains why a key did not approve itself.
	detail string
}

type publicKey struct{ pem, fingerprint string }

func parseKey(text string) (publicKey, error) {
	key, err := token.ParsePublicKey([]byte(text))
	if err != nil {
		return publicKey{}, err
	}
	return publicKey{pem: string(token.EncodePublicKey(key)), fingerprint: token.Fingerprint(key)}, nil
}

// Register answers POST /register.
func (s *Service) Register(ctx context.Context, request protocol.RegisterRequest) (*protocol.RegisterResponse, error) {
	if err := protocol.ValidateClusterName(request.ClusterName); err != nil {
		return nil, refusal.Invalid("%v", err)
	}
	version, err := Negotiate(request.MinProtocolVersion, request.ProtocolVersion)
	if err != nil {
		return nil, err
	}
	r := &registration{RegisterRequest: request}
	if r.key, err = parseKey(request.PublicKey); err != nil {
		return nil, refusal.Invalid("publicKey: %v", err)
	}
	status, err := s.decide(ctx, r)
	if err != nil {
		return nil, err
	}
	if status == protocol.StatusApproved {
		r.detail = ""
	}
	return &protocol.RegisterResponse{
		ClusterName: request.ClusterName, Status: status, PublicKeyFingerprint: r.key.fingerprint,
		ProtocolVersion: version, ServerTime: dbtime.Now(), Detail: r.detail,
	}, nil
}

func (s *Service) decide(ctx context.Context, r *registration) (protocol.ClusterStatus, error) {
	// A key that the name already has never queues behind strangers.
	identity, err := s.prompt.Do(ctx, r.ClusterName)
	if err != nil {
		return "", err
	}
	if identity != nil && (identity.Fingerprint == r.key.fingerprint || identity.NextFingerprint == r.key.fingerprint) {
		return identity.Status, nil
	}
	if err := s.gatherGrounds(ctx, r, identity == nil || identity.Status == protocol.StatusPending); err != nil {
		return "", err
	}
	if r.local || r.joinToken != nil || r.ruleAllows {
		if approved, err := s.approveItself(ctx, r); approved || err != nil {
			return protocol.StatusApproved, err
		}
	}
	if err := s.registering.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer s.registering.Release(1)
	return s.offer(ctx, r)
}

// gatherGrounds asks the outside world before any row is locked.
func (s *Service) gatherGrounds(ctx context.Context, r *registration, nameIsFree bool) error {
	if s.config.LocalKey != nil {
		local, err := s.localFingerprint(ctx)
		if err != nil {
			return err
		}
		r.local = local == r.key.fingerprint
	}
	if secret := strings.TrimSpace(r.JoinToken); secret != "" {
		if err := s.findJoinToken(ctx, r, secret); err != nil {
			return err
		}
	}
	if nameIsFree && !r.local && r.joinToken == nil {
		var err error
		if r.ruleAllows, err = s.config.Rule(ctx, r.RegisterRequest, r.key.fingerprint); err != nil {
			return fmt.Errorf("ask the approval rule: %w", err)
		}
	}
	return nil
}

// readLocalFingerprint treats any failure as no match: the operator asks again soon.
func (s *Service) readLocalFingerprint(ctx context.Context) (string, error) {
	text, err := s.config.LocalKey(ctx)
	if err == nil && len(text) == 0 {
		return "", nil
	}
	var key publicKey
	if err == nil {
		key, err = parseKey(string(text))
	}
	if err != nil {
		s.log.Warn("Cannot read the local operator's public key; it will not approve itself", "error", err)
	}
	return key.fingerprint, nil
}

func (s *Service) findJoinToken(ctx context.Context, r *registration, secret string) error {
	if err := s.registering.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.registering.Release(1)
	joinToken, err := s.store.JoinTokenByHash(ctx, apitoken.Hash(secret))
	switch {
	case errors.Is(err, store.ErrNotFound):
		r.detail = "the join token is not known"
	case err != nil:
		return err
	case joinToken.RevokedAt != nil:
		r.detail = "the join token was revoked"
	case !joinToken.ExpiresAt.After(dbtime.Now()):
		r.detail = "the join token has expired"
	case joinToken.Used >= joinToken.Uses:
		r.detail = "the join token is used up"
	default:
		r.joinToken, r.detail = joinToken, "a join token approves only a name that has no approved or revoked key"
	}
	return nil
}

// errNoGrounds rolls back the cluster row that an approval made for nothing.
var errNoGrounds = errors.New("nothing approves the key")

func (s *Service) approveItself(ctx context.Context, r *registration) (bool, error) {
	var approver admin.Approver
	err := s.store.Tx(ctx, func(tx *store.Store) error {
		cluster, err := lockOrCreate(ctx, tx, r.ClusterName)
		if err != nil || (cluster.Status == protocol.StatusApproved && cluster.Fingerprint == r.key.fingerprint) {
			return err
		}
		var actor string
		if approver, actor, err = r.grounds(ctx, tx, cluster); err != nil {
			return err
		}
		return approve(ctx, tx, cluster, r.key, approver, actor)
	})
	if errors.Is(err, errNoGrounds) {
		return false, nil
	}
	if err == nil && approver != "" {
		s.log.Info("Cluster approved", "cluster", r.ClusterName, "fingerprint", r.key.fingerprint, "by", approver)
		s.bus.Changed(r.ClusterName)
	}
	return err == nil, err
}

// grounds applies the rules of approval in their order.
func (r *registration) grounds(ctx context.Context, tx *store.Store, cluster *store.Cluster) (admin.Approver, string, error) {
	if rejected, err := isRejected(ctx, tx, cluster.Name, r.key.fingerprint); rejected || err != nil {
		return "", "", cmp.Or(err, errNoGrounds)
	}
	revoked, err := tx.IsKeyRevoked(ctx, r.key.fingerprint)
	if err != nil {
		return "", "", err
	}
	if revoked {
		// From here on it is a stranger's key, within the limits on pending keys.
		r.local, r.joinToken = false, nil
		r.detail = "this key was revoked, rejected or retired before, so only an admin can approve it"
		return "", "", errNoGrounds
	}
	free := cluster.Status == protocol.StatusPending
	replaceable := cluster.Status == protocol.StatusApproved && cluster.ApprovedBy == admin.ApprovedByLocalKey
	// A mounted copy of the key lags behind a rotation, and must not undo it.
	if r.local && (free || replaceable) && cluster.RetiredFingerprint != r.key.fingerprint {
		if err := tx.Serialize(ctx, "local-key"); err != nil {
			return "", "", err
		}
		if taken, err := tx.KeyBelongsElsewhere(ctx, cluster.Name, r.key.fingerprint); !taken || err != nil {
			return admin.ApprovedByLocalKey, "system:local-key", err
		}
	}
	if r.joinToken != nil && free {
		if spent, err := tx.SpendJoinToken(ctx, r.joinToken.ID); spent || err != nil {
			maps.Copy(cluster.Labels, r.joinToken.Labels)
			return admin.ApprovedByJoinToken, "join-token:" + r.joinToken.ID, err
		}
		r.detail = "the join token is used up"
	}
	if r.ruleAllows && free {
		return admin.ApprovedByRule, "system:rule", nil
	}
	return "", "", errNoGrounds
}

// lockOrCreate tries again when the name is deleted between its two steps.
func lockOrCreate(ctx context.Context, tx *store.Store, name string) (*store.Cluster, error) {
	for {
		if err := tx.CreateCluster(ctx, name); err != nil {
			return nil, err
		}
		if cluster, err := tx.LockCluster(ctx, name); !errors.Is(err, store.ErrNotFound) {
			return cluster, err
		}
	}
}

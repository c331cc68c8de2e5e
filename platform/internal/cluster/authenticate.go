package cluster

import (
	"context"
	"time"

	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/safetext"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/token"
)

// Caller is the operator behind a good token.
type Caller struct {
	// Cluster is as it was stored after the request arrived.
	Cluster    *store.Identity
	InstanceID string
}

// Pace says whether a request can wait a few milliseconds for others to share its read.
type Pace bool

// Every idle cluster posts heartbeats, which would otherwise cost a statement each.
const (
	Prompt    Pace = false
	Unhurried Pace = true
)

// Authenticate checks a token against the cluster's stored key and present
// status. Only the signature's check is cached, so a change of either holds at
// once on every replica.
func (s *Service) Authenticate(ctx context.Context, bearer string, pace Pace) (*Caller, error) {
	if bearer == "" {
		return nil, refusal.Unauthenticated("the request has no bearer token")
	}
	credential, err := s.verified.read(bearer, time.Now())
	if err != nil {
		return nil, refusal.Unauthenticated("%v", err)
	}
	name := credential.claims.ClusterName
	if err := protocol.ValidateClusterName(name); err != nil {
		return nil, refusal.Unauthenticated("the token's issuer: %v", err)
	}
	reads := s.prompt
	if pace == Unhurried {
		reads = s.unhurried
	}
	identity, err := reads.Do(ctx, name)
	if err != nil {
		return nil, err
	}
	if identity == nil {
		return nil, refusal.Unauthenticated("cluster %s is not registered", name)
	}
	switch {
	case credential.signedBy(identity.Fingerprint, identity.PublicKey):
		if identity.Status != protocol.StatusApproved {
			return nil, revoked(name)
		}
	case credential.signedBy(identity.NextFingerprint, identity.NextPublicKey):
		if identity, err = s.promoteNextKey(ctx, identity); err != nil {
			return nil, err
		}
	default:
		return nil, s.explainStranger(ctx, identity, credential)
	}
	s.verified.remember(credential)
	return &Caller{Cluster: identity, InstanceID: safetext.Clip(credential.claims.InstanceID, 256)}, nil
}

// explainStranger tells a key that waits for an admin from one that was never offered.
func (s *Service) explainStranger(ctx context.Context, identity *store.Identity, credential *credential) error {
	if err := s.registering.Acquire(ctx, 1); err != nil {
		return err
	}
	keys, err := s.store.OfferedKeys(ctx, identity.Name)
	s.registering.Release(1)
	if err != nil {
		return err
	}
	for _, key := range keys {
		if !credential.signedBy(key.Fingerprint, key.PublicKey) {
			continue
		}
		if key.Rejected {
			return revoked(identity.Name)
		}
		return refusal.New(protocol.CodePending,
			"this key waits for approval: appbahnctl clusters approve %s --fingerprint %s", identity.Name, key.Fingerprint)
	}
	return refusal.Unauthenticated("%v", token.ErrSignature)
}

func revoked(name string) error {
	return refusal.New(protocol.CodeRevoked, "an admin has revoked this key of cluster %s", name)
}

// CheckName refuses a request that speaks for another cluster than its token.
func (c *Caller) CheckName(name string) error {
	if name == "" {
		return refusal.Invalid("clusterName is missing")
	}
	if name != c.Cluster.Name {
		return refusal.New(protocol.CodeClusterMismatch,
			"clusterName is %.80q, but the token was issued by %s", name, c.Cluster.Name)
	}
	return nil
}

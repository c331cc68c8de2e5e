package tunnel

import (
	"context"
	"crypto/rsa"
	"encoding/json"
	"fmt"

	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/token"
)

// notApprovedError is a registration that was heard and did not get the key in.
type notApprovedError struct{ protocol.RegisterResponse }

func (e *notApprovedError) Error() string {
	text := fmt.Sprintf("the key is %s", e.Status)
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return text
}

// register returns nil if the key is approved. It never offers a key that a
// rotation has retired, which the platform would take for a new one.
func (c *Client) register(ctx context.Context) error {
	return c.keys.withSettledKey(ctx, func(key *rsa.PrivateKey) error {
		body, err := json.Marshal(protocol.RegisterRequest{
			ClusterName: c.config.ClusterName, PublicKey: string(token.EncodePublicKey(&key.PublicKey)),
			OperatorVersion: c.config.OperatorVersion, OperatorInstanceID: c.instanceID,
			ProtocolVersion: protocol.Version, MinProtocolVersion: protocol.MinVersion, JoinToken: c.config.JoinToken,
		})
		if err != nil {
			return fmt.Errorf("encode the registration: %w", err)
		}
		var reply protocol.RegisterResponse
		if err := c.api.post(ctx, nil, link.Call{Path: protocol.PathRegister, Body: body, Reply: &reply}); err != nil {
			return fmt.Errorf("register: %w", err)
		}
		c.api.observeTime(reply.ServerTime)
		switch reply.Status {
		case "":
			return fmt.Errorf("register: %w: it has no status", link.ErrNotPlatform)
		case protocol.StatusApproved:
			return checkVersion(reply.ProtocolVersion)
		default:
			return &notApprovedError{reply}
		}
	})
}

// checkVersion tests the version that the platform chose. It chooses below our
// minimum only when that is its newest.
func checkVersion(chosen int) error {
	theirs, ours := protocol.PeerRange(0, chosen), protocol.Supported()
	if _, ok := ours.Negotiate(theirs); !ok || chosen > ours.Max {
		return fmt.Errorf("the platform chose protocol version %d and speaks at most %s; this operator speaks %s",
			theirs.Max, theirs, ours)
	}
	return nil
}

func (c *Client) approveCommand(key *rsa.PrivateKey) string {
	return fmt.Sprintf("appbahnctl clusters approve %s --fingerprint %s", c.config.ClusterName, token.Fingerprint(&key.PublicKey))
}

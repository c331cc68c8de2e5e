package protocol

import (
	"fmt"
	"regexp"
	"time"
)

// ClusterStatus says whether a cluster, or one of its keys, may use the tunnel.
type ClusterStatus string

// The statuses of a key. Only an approved key gets past the token check.
const (
	StatusPending  ClusterStatus = "PENDING"
	StatusApproved ClusterStatus = "APPROVED"
	StatusRevoked  ClusterStatus = "REVOKED"
)

// RegisterRequest offers a public key for a cluster name. It needs no token,
// and is safe to repeat.
type RegisterRequest struct {
	ClusterName string `json:"clusterName"`
	// PublicKey is RSA of 2048 to 4096 bits, as PKIX or PKCS#1 PEM.
	PublicKey          string `json:"publicKey"`
	OperatorVersion    string `json:"operatorVersion,omitempty"`
	OperatorInstanceID string `json:"operatorInstanceId,omitempty"`
	// ProtocolVersion and MinProtocolVersion are 1 when absent.
	ProtocolVersion    int `json:"protocolVersion,omitempty"`
	MinProtocolVersion int `json:"minProtocolVersion,omitempty"`
	// JoinToken approves a name that has no approved key.
	JoinToken string `json:"joinToken,omitempty"`
}

// RegisterResponse describes the key that was sent, which need not be the
// cluster's approved one.
type RegisterResponse struct {
	ClusterName          string        `json:"clusterName"`
	Status               ClusterStatus `json:"status"`
	PublicKeyFingerprint string        `json:"publicKeyFingerprint"`
	// ProtocolVersion is the one that both ends will use.
	ProtocolVersion int       `json:"protocolVersion"`
	ServerTime      time.Time `json:"serverTime"`
	// Detail says, for people, why a key was not approved.
	Detail string `json:"detail,omitempty"`
}

// GoodbyeRequest marks the cluster offline at once. From an older instance,
// or with an older session, it changes nothing.
type GoodbyeRequest struct {
	ClusterName string `json:"clusterName"`
	SessionID   string `json:"sessionId,omitempty"`
	Reason      string `json:"reason,omitempty"`
}

// CheckResponse answers POST /check, which tests a token and the path and
// touches no session. The request's body is counted and thrown away.
//
// GET /check?seconds=N is the same test for streams: it sends one keepalive
// frame at once and one each second, and ends with a disconnect frame after
// N seconds, 120 at most.
type CheckResponse struct {
	ClusterName          string `json:"clusterName"`
	PublicKeyFingerprint string `json:"publicKeyFingerprint"`
	// ClusterUID is the pinned one, if any.
	ClusterUID    string    `json:"clusterUid,omitempty"`
	ReceivedBytes int64     `json:"receivedBytes"`
	ServerTime    time.Time `json:"serverTime"`
}

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// ValidateClusterName returns an error unless name is a DNS label.
func ValidateClusterName(name string) error {
	return validateDNSLabel("cluster name", name)
}

func validateDNSLabel(what, value string) error {
	if dnsLabel.MatchString(value) {
		return nil
	}
	return fmt.Errorf("%s %.80q is not a DNS label: use 1 to 63 lower-case letters, digits and inner hyphens", what, value)
}

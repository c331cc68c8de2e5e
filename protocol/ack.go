package protocol

import (
	"encoding/json"
	"net/url"
)

// AckStatus says how a command ended. Anything but Ok fails it.
type AckStatus string

// The statuses of an ack. Each is final: the operator retries transient errors
// before it acks.
const (
	AckOk               AckStatus = "Ok"
	AckInvalidArgument  AckStatus = "InvalidArgument"
	AckPermissionDenied AckStatus = "PermissionDenied"
	AckNotFound         AckStatus = "NotFound"
	AckConflict         AckStatus = "Conflict"
	AckUnsupported      AckStatus = "Unsupported"
	AckTimeout          AckStatus = "Timeout"
	AckInternalError    AckStatus = "InternalError"
)

// Known reports whether a platform accepts s.
func (s AckStatus) Known() bool {
	switch s {
	case AckOk, AckInvalidArgument, AckPermissionDenied, AckNotFound,
		AckConflict, AckUnsupported, AckTimeout, AckInternalError:
		return true
	}
	return false
}

// Response is the result of a command.
type Response struct {
	Status  AckStatus `json:"status"`
	Message string    `json:"message,omitempty"`
	// Payload depends on the command's type. It is left out if it was too
	// large for the platform, or for a proxy on the way.
	Payload json.RawMessage `json:"payload,omitempty"`
}

// AckPath returns the route, below [BasePath], that takes an [AckRequest].
func AckPath(correlationID string) string {
	return PathCommands + "/" + url.PathEscape(correlationID) + "/ack"
}

// AckRequest finishes one command. The first ack wins, and a repeat succeeds.
type AckRequest struct {
	Response Response `json:"response"`
}

// Ack is one entry of a [BatchAckRequest].
type Ack struct {
	CorrelationID string   `json:"correlationId"`
	Response      Response `json:"response"`
}

// BatchAckRequest finishes several commands, where [FeatureBatchAck] is offered.
type BatchAckRequest struct {
	Acks []Ack `json:"acks"`
}

// BatchAckResponse answers a [BatchAckRequest]. Every ack that it does not list is stored.
type BatchAckResponse struct {
	// Unknown lists ids that this cluster has no command for. Do not retry them.
	Unknown []string `json:"unknown"`
	// Rejected lists acks that were malformed, and failed alone.
	Rejected []Rejection `json:"rejected,omitempty"`
}

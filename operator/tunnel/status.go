package tunnel

import (
	"sync"
	"time"
)

// State is where a client stands with its platform.
type State string

// Commands arrive only while streaming or polling.
const (
	StateStopped    State = "stopped"
	StateConnecting State = "connecting"
	StatePending    State = "pending"
	StateRevoked    State = "revoked"
	StateStreaming  State = "streaming"
	StatePolling    State = "polling"
)

// Status is a client's condition at one moment. Keep it out of liveness
// probes: a restart cures neither an outage nor a pending key.
type Status struct {
	State State
	// Cause says, for people, why a running client is not streaming.
	Cause string
	// InstanceID is new for each client.
	InstanceID string
	// SessionID is empty until the platform has answered a stream or a poll.
	SessionID string
	// Fingerprint is that of the key in use, once it is loaded.
	Fingerprint string
	// ClockSkew is how far this clock is ahead of the platform's. The client
	// corrects for it.
	ClockSkew time.Duration
}

// Status never blocks on the network.
func (c *Client) Status() Status {
	status := c.status.get()
	status.InstanceID = c.instanceID
	status.Fingerprint = c.keys.fingerprint()
	status.ClockSkew = c.api.clockSkew()
	return status
}

type statusBoard struct {
	mu     sync.Mutex
	status Status
}

func (b *statusBoard) set(state State, cause string) { b.setSession(state, cause, "") }

func (b *statusBoard) setSession(state State, cause, sessionID string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status = Status{State: state, Cause: cause, SessionID: sessionID}
}

func (b *statusBoard) get() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.status.State == "" {
		return Status{State: StateStopped}
	}
	return b.status
}

package protocol

import "fmt"

const (
	// Version is the newest protocol version that this source speaks. Only
	// `make bump-protocol` changes it.
	Version = 1
	// MinVersion is the oldest protocol version that this source still speaks.
	MinVersion = 1
	// Release is the version of the programs, the images and the chart.
	Release = "0.1.0"
)

// VersionRange is the span of protocol versions that one end speaks.
type VersionRange struct {
	Min int `json:"min"`
	Max int `json:"max"`
}

// Supported returns the range that this source speaks.
func Supported() VersionRange { return VersionRange{Min: MinVersion, Max: Version} }

// PeerRange reads a peer's announced versions, where an absent one means 1.
func PeerRange(minVersion, maxVersion int) VersionRange {
	peer := VersionRange{Min: minVersion, Max: maxVersion}
	if peer.Max == 0 {
		peer.Max = 1
	}
	if peer.Min == 0 {
		peer.Min = min(1, peer.Max)
	}
	return peer
}

// Negotiate returns the lower of the two newest versions, and whether both
// ends still speak it.
func (r VersionRange) Negotiate(peer VersionRange) (version int, ok bool) {
	version = min(r.Max, peer.Max)
	return version, version >= r.Min && version >= peer.Min
}

// String renders the range for messages, as in "1 to 3".
func (r VersionRange) String() string { return fmt.Sprintf("%d to %d", r.Min, r.Max) }

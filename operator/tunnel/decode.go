package tunnel

import (
	"bytes"
	"encoding/json"

	fastjson "github.com/go-json-experiment/json/v1"
)

// commandHeader is a [protocol.Command] without its payload.
type commandHeader struct {
	CorrelationID string `json:"correlationId"`
	Sequence      int64  `json:"sequence"`
}

// command is a [protocol.Command] with a typed payload, so that one decoding
// serves both.
type command[P any] struct {
	commandHeader
	Payload P `json:"payload"`
}

// decode uses a copy of Go 1.27's encoding/json, as the older one would be half
// of what a command costs the operator. The copy does not know json.Number, so
// the older one has the last word on a refusal.
func (c *command[P]) decode(data []byte) error {
	if fastjson.Unmarshal(data, c) == nil {
		return nil
	}
	*c = command[P]{}
	return json.Unmarshal(data, c)
}

// readHeader reads as much of the header as data has, even if it is cut short.
func readHeader(data []byte) commandHeader {
	var header commandHeader
	decoder := json.NewDecoder(bytes.NewReader(data))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return header
	}
	for {
		name, err := decoder.Token()
		var value json.RawMessage
		if err != nil || decoder.Decode(&value) != nil {
			return header
		}
		switch name {
		case "correlationId":
			_ = json.Unmarshal(value, &header.CorrelationID)
		case "sequence":
			_ = json.Unmarshal(value, &header.Sequence)
		}
	}
}

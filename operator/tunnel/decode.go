package tunnel

import (
	"bytes"
	"encoding/json"
	"strconv"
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

func (c *command[P]) decode(data []byte) error {
	if raw, ok := any(&c.Payload).(*json.RawMessage); ok {
		if c.commandHeader, *raw, ok = splitCommand(data); ok {
			return nil
		}
	}
	return json.Unmarshal(data, c)
}

// splitCommand reads a command that is spelt as our platform spells it. For a
// raw payload that saves a pass and a copy, a third of a command's cost.
func splitCommand(data []byte) (header commandHeader, payload json.RawMessage, ok bool) {
	rest, opens := bytes.CutPrefix(data, []byte(`{"correlationId":"`))
	id, rest, _ := bytes.Cut(rest, []byte(`","sequence":`))
	digits, rest, _ := bytes.Cut(rest, []byte(`,"payload":{`))
	sequence, err := strconv.ParseInt(string(digits), 10, 64)
	needsDecoding := bytes.ContainsFunc(id, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' })
	if !opens || err != nil || needsDecoding || !json.Valid(digits) || !bytes.HasSuffix(rest, []byte("}}")) {
		return header, nil, false
	}
	// With another field after it, this is not one JSON value.
	if payload = data[len(data)-len(rest)-1 : len(data)-1]; !json.Valid(payload) {
		return header, nil, false
	}
	return commandHeader{CorrelationID: string(id), Sequence: sequence}, payload, true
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

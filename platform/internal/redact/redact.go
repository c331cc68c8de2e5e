// Package redact takes the data out of Secrets before they are stored or shown.
package redact

import (
	"encoding/json"
	"strings"

	"github.com/appbahn/tunnel/protocol"
)

type fields = map[string]json.RawMessage

// lastApplied is where kubectl keeps a copy of the whole manifest.
const lastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// Manifest returns a Secret or a List with only its harmless fields, and any other object as it is.
func Manifest(ref protocol.ObjectRef, manifest json.RawMessage) json.RawMessage {
	if mayHoldSecrets := ref.Group() == "" && strings.HasSuffix(ref.Kind, "List"); !ref.IsSecret() && !mayHoldSecrets {
		return manifest
	}
	secret, kept := decode(manifest), fields{}
	for _, name := range []string{"apiVersion", "kind", "metadata", "type", "immutable"} {
		if value, ok := secret[name]; ok {
			kept[name] = value
		}
	}
	if metadata := decode(kept["metadata"]); metadata["annotations"] != nil {
		annotations := decode(metadata["annotations"])
		delete(annotations, lastApplied)
		metadata["annotations"] = encode(annotations)
		kept["metadata"] = encode(metadata)
	}
	return encode(kept)
}

// Payload returns what an admin may see of a command's payload: nothing of
// one that the platform cannot look into.
func Payload(commandType protocol.CommandType, payload json.RawMessage) json.RawMessage {
	var objects protocol.ApplyPayload
	if json.Unmarshal(payload, &objects) != nil {
		return nil
	}
	switch commandType {
	case protocol.CommandApply, protocol.CommandDiff:
		for i, manifest := range objects.Objects {
			ref, err := protocol.RefOf(manifest)
			if err != nil {
				return nil
			}
			objects.Objects[i] = Manifest(ref, manifest)
		}
		return encode(objects)
	case protocol.CommandDelete:
		var refs protocol.DeletePayload
		if json.Unmarshal(payload, &refs) == nil {
			return encode(refs)
		}
	}
	return nil
}

// decode gives no fields for anything but an object, so that nothing slips through.
func decode(object json.RawMessage) fields {
	var decoded fields
	_ = json.Unmarshal(object, &decoded)
	return decoded
}

func encode[T fields | protocol.ApplyPayload | protocol.DeletePayload](value T) json.RawMessage {
	encoded, _ := json.Marshal(value) // Its parts were all decoded from JSON.
	return encoded
}

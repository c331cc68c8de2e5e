// Package wire freezes what each protocol version puts on the wire, as the
// tunnel's OpenAPI file describes it, and tells an addition from a break.
package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

// Frozen is the record of one protocol version.
type Frozen struct {
	// Samples holds a whole message for each schema that has an example.
	Samples map[string]json.RawMessage `json:"samples"`
	Shape   Shape                      `json:"shape"`
}

// Describe returns the record of an OpenAPI file that refers to no other.
func Describe(openAPI []byte) (Frozen, error) {
	document, err := openapi3.NewLoader().LoadFromData(openAPI)
	if err != nil {
		return Frozen{}, fmt.Errorf("load the OpenAPI file: %w", err)
	}
	frozen := Frozen{Samples: map[string]json.RawMessage{}, Shape: shapeOf(document)}
	for name, schema := range document.Components.Schemas {
		if schema.Value.Example == nil {
			continue
		}
		if frozen.Samples[name], err = json.Marshal(schema.Value.Example); err != nil {
			return Frozen{}, fmt.Errorf("encode the example of %s: %w", name, err)
		}
	}
	return frozen, nil
}

func fileOf(dir string, version int) string {
	return filepath.Join(dir, fmt.Sprintf("v%d.json", version))
}

// Read returns a version's record from dir.
func Read(dir string, version int) (Frozen, error) {
	var frozen Frozen
	text, err := os.ReadFile(fileOf(dir, version))
	if err == nil {
		err = json.Unmarshal(text, &frozen)
	}
	if err != nil {
		return Frozen{}, fmt.Errorf("read the frozen wire of version %d: %w", version, err)
	}
	return frozen, nil
}

// Check returns an error if the wire has changed in a way that needs a new version.
func (f Frozen) Check(current Frozen) error {
	if breaks := f.Shape.Breaks(current.Shape); len(breaks) > 0 {
		return fmt.Errorf("the wire has changed; undo that, or run make bump-protocol:\n  %s", strings.Join(breaks, "\n  "))
	}
	return nil
}

// Record adds what is new in current to a version's record in dir. It never
// changes a sample that is there, and refuses to record a break.
func Record(dir string, version int, current Frozen) error {
	frozen, err := Read(dir, version)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := frozen.Check(current); err != nil {
		return err
	}
	current.Samples = maps.Clone(current.Samples)
	maps.Copy(current.Samples, frozen.Samples)

	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(current); err != nil {
		return fmt.Errorf("encode the wire of version %d: %w", version, err)
	}
	return os.WriteFile(fileOf(dir, version), text.Bytes(), 0o644) //nolint:gosec // A source file.
}

package apply

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/appbahn/tunnel/operator/internal/report"
	"github.com/appbahn/tunnel/operator/internal/scope"
)

// readManifest returns what is sent to the API server, but for the
// namespace and the conditions of the write.
func readManifest(raw json.RawMessage) (*unstructured.Unstructured, error) {
	manifest := &unstructured.Unstructured{}
	if err := kubejson.Unmarshal(raw, &manifest.Object); err != nil {
		return nil, fmt.Errorf("read the manifest: %w", err)
	}
	labels, err := stringMap(manifest, "metadata", "labels")
	if err != nil {
		return nil, err
	}
	if _, err := stringMap(manifest, "metadata", "annotations"); err != nil {
		return nil, err
	}
	labels[scope.ManagedLabel] = scope.ManagedValue
	manifest.SetLabels(labels)

	if exported := manifest.GetUID() != "" || manifest.GetResourceVersion() != ""; exported {
		// With owners that this cluster does not know, the object would be collected as garbage.
		manifest.SetOwnerReferences(nil)
		delete(manifest.Object, "status")
	}
	dropServerFields(manifest)
	if scope.IsSecret(manifest.GroupVersionKind().GroupKind()) {
		return manifest, foldStringData(manifest)
	}
	return manifest, nil
}

// dropServerFields removes the metadata that describes a stored object and not a wish.
func dropServerFields(object *unstructured.Unstructured) {
	for _, field := range []string{
		"uid", "resourceVersion", "generation", "managedFields", "selfLink",
		"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
	} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	report.DropCopies(object)
}

// stringMap never quotes a value, which may be a secret.
func stringMap(object *unstructured.Unstructured, path ...string) (map[string]string, error) {
	field := path[len(path)-1]
	value, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
	entries, isMap := value.(map[string]any)
	if value != nil && !isMap {
		return nil, fmt.Errorf("%s must be a map of strings", field)
	}
	texts := make(map[string]string, len(entries)+1)
	for key, entry := range entries {
		text, isString := entry.(string)
		if entry != nil && !isString {
			return nil, fmt.Errorf("the value of %q in %s must be a string: put it in quotes", key, field)
		}
		texts[key] = text
	}
	return texts, nil
}

var unsafeInYAML = regexp.MustCompile(`[\x{7f}-\x{9f}\x{feff}\x{fffe}\x{ffff}]`)

// encodePatch escapes the characters that JSON allows and that the API
// server, which reads an apply as YAML, would refuse or turn into spaces.
func encodePatch(manifest *unstructured.Unstructured) ([]byte, error) {
	encoded, err := json.Marshal(manifest.Object)
	if err != nil {
		return nil, fmt.Errorf("encode the manifest: %w", err)
	}
	if !bytes.ContainsFunc(encoded, func(r rune) bool { return r >= 0x7f }) {
		return encoded, nil
	}
	return unsafeInYAML.ReplaceAllFunc(encoded, func(character []byte) []byte {
		r, _ := utf8.DecodeRune(character)
		return fmt.Appendf(nil, `\u%04x`, r)
	}), nil
}

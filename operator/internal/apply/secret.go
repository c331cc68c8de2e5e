package apply

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	mask = "***"
	// shortValue is the length below which a value is masked only as a whole
	// word, or a Secret that holds "e" would make every message unreadable.
	shortValue = 4
)

// foldStringData moves stringData into data. The API server would too, but it
// would not remove a key that a later apply leaves out.
func foldStringData(secret *unstructured.Unstructured) error {
	data, dataErr := stringMap(secret, "data")
	texts, textErr := stringMap(secret, "stringData")
	if err := errors.Join(dataErr, textErr); err != nil {
		return err
	}
	for key, value := range data {
		if _, err := base64.StdEncoding.DecodeString(value); err != nil {
			return fmt.Errorf("the value of %q in data is not base64: encode it, or move it to stringData", key)
		}
	}
	for key, text := range texts {
		data[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	delete(secret.Object, "stringData")
	if len(data) == 0 {
		delete(secret.Object, "data")
		return nil
	}
	return unstructured.SetNestedStringMap(secret.Object, data, "data")
}

// maskValues is for messages of the API server and its webhooks, which may
// quote what they were sent.
func maskValues(message string, secret *unstructured.Unstructured) string {
	data, _ := stringMap(secret, "data") // readManifest has checked it.
	var spellings []string
	for _, encoded := range data {
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		quoted := strconv.Quote(string(decoded))
		spellings = append(spellings, encoded, quoted[1:len(quoted)-1], strings.TrimSpace(string(decoded)))
	}
	slices.SortFunc(spellings, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, spelling := range spellings {
		if len(spelling) >= shortValue {
			message = strings.ReplaceAll(message, spelling, mask)
		} else if word, err := regexp.Compile(`\b` + regexp.QuoteMeta(spelling) + `\b`); err == nil && spelling != "" {
			message = word.ReplaceAllLiteralString(message, mask)
		}
	}
	return message
}

// maskData hides the values of two states of a Secret, and still shows which differ.
func maskData(before, after *unstructured.Unstructured) {
	old, _ := before.Object["data"].(map[string]any)
	wanted, _ := after.Object["data"].(map[string]any)
	for key, value := range wanted {
		wanted[key] = mask
		if oldValue, existed := old[key]; existed && oldValue != value {
			wanted[key] = mask + " (changed)"
		}
	}
	for key := range old {
		old[key] = mask
	}
}

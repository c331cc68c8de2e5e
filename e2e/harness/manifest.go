package harness

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Manifest formats one YAML document as by [fmt.Sprintf] and returns it as JSON.
// Like the other functions of this file, it panics on a test's own mistake.
func Manifest(format string, args ...any) json.RawMessage {
	return must(yaml.YAMLToJSONStrict(fmt.Appendf(nil, format, args...)))
}

// ConfigMap returns the manifest of a ConfigMap with one entry.
func ConfigMap(namespace, name, key, value string) json.RawMessage {
	return must(json.Marshal(corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Data:       map[string]string{key: value},
	}))
}

// App returns the manifest of a small App.
func App(namespace, name string, replicas int) json.RawMessage {
	return Manifest(`
apiVersion: tunnel.appbahn.eu/v1
kind: App
metadata: {namespace: %q, name: %q}
spec: {image: "registry.example/web:1", replicas: %d, port: 8080, cpu: 100m, memory: 64Mi}`, namespace, name, replicas)
}

// ApplyCommand returns the command that applies the manifests.
func ApplyCommand(manifests ...json.RawMessage) admin.CommandRequest {
	return admin.CommandRequest{Type: protocol.CommandApply, Payload: must(json.Marshal(protocol.ApplyPayload{Objects: manifests}))}
}

// DeleteCommand returns the command that deletes what the manifests name.
func DeleteCommand(manifests ...json.RawMessage) admin.CommandRequest {
	var payload protocol.DeletePayload
	for _, manifest := range manifests {
		payload.Objects = append(payload.Objects, must(protocol.RefOf(manifest)))
	}
	return admin.CommandRequest{Type: protocol.CommandDelete, Payload: must(json.Marshal(payload))}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

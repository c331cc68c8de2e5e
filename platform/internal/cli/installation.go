package cli

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/platform/internal/profile"
)

//go:embed operator-manifest.yaml
var operatorManifest string

// Names that the operator's Deployment refers to.
const (
	joinSecretName  = "appbahn-operator-join"
	caConfigMapName = "appbahn-platform-ca"
	caMountedPath   = "/etc/appbahn/ca/ca.crt"
)

// installation is what differs between the operators of a fleet.
type installation struct {
	clusterName, platformURL, image string
	joinToken, ca                   string
	allowHTTP                       bool
	namespace                       string
	// rules and variables are the two halves of what the platform may touch.
	rules     []profile.Rule
	variables []envVariable
}

type envVariable struct{ name, value string }

// kubeObject is a manifest whose other fields must pass through unread.
type kubeObject = map[string]any

func (a *app) printInstallation(i installation) error {
	objects, err := i.objects()
	if err != nil {
		return fmt.Errorf("build the operator's manifest: %w", err)
	}
	if a.format == formatJSON {
		a.data(kubeObject{"apiVersion": "v1", "kind": "List", "items": objects})
		return nil
	}
	for _, object := range objects {
		a.write(a.stdout, "---\n")
		a.encode(formatYAML, object)
	}
	return nil
}

func (i installation) objects() ([]kubeObject, error) {
	// Quoted, since a namespace may be called 007 or no.
	text := strings.ReplaceAll(operatorManifest, ": "+profile.DefaultNamespace+"\n", ": "+strconv.Quote(i.namespace)+"\n")
	parsed, err := manifest.Parse(manifest.File{Name: "operator-manifest.yaml", Data: []byte(text)}, "")
	if err != nil {
		return nil, err
	}
	var objects []kubeObject
	for _, source := range parsed {
		var object kubeObject
		if err := json.Unmarshal(source.JSON, &object); err != nil {
			return nil, err
		}
		switch ref := source.Ref; {
		case ref.Kind == "Namespace" && ref.Name != profile.DefaultNamespace:
			// Other pods may live there, which the restricted level would lock out.
			metadata, _ := object["metadata"].(kubeObject)
			labels, _ := metadata["labels"].(kubeObject)
			delete(labels, "pod-security.kubernetes.io/enforce")
		case ref.Kind == "ClusterRole" && ref.Name == profile.RoleName:
			object["rules"] = i.rules
		case ref.Kind == "Deployment":
			if err := i.configure(object); err != nil {
				return nil, err
			}
			// Ahead of the Deployment, so that its first pod sees them.
			objects = append(objects, i.companions()...)
		}
		objects = append(objects, object)
	}
	return objects, nil
}

func (i installation) companions() []kubeObject {
	var objects []kubeObject
	add := func(kind, name string, data kubeObject) {
		objects = append(objects, kubeObject{
			"apiVersion": "v1", "kind": kind, "metadata": kubeObject{"namespace": i.namespace, "name": name}, "data": data,
		})
	}
	if i.joinToken != "" {
		add("Secret", joinSecretName, kubeObject{"token": []byte(i.joinToken)})
	}
	if i.ca != "" {
		add("ConfigMap", caConfigMapName, kubeObject{"ca.crt": i.ca})
	}
	return objects
}

func (i installation) configure(deployment kubeObject) error {
	pod := deployment
	for _, step := range []string{"spec", "template", "spec"} {
		pod, _ = pod[step].(kubeObject)
	}
	containers, _ := pod["containers"].([]any)
	if len(containers) != 1 {
		return errors.New("its Deployment does not have exactly one container")
	}
	container, _ := containers[0].(kubeObject)
	if i.image != "" {
		container["image"] = i.image
	}
	setEnv(container, "OPERATOR_TUNNEL_PLATFORMBASEURL", i.platformURL)
	setEnv(container, "OPERATOR_TUNNEL_CLUSTERNAME", i.clusterName)
	for _, variable := range i.variables {
		setEnv(container, variable.name, variable.value)
	}
	if i.allowHTTP {
		setEnv(container, "OPERATOR_TUNNEL_ALLOWHTTP", "true")
	}
	if i.ca != "" {
		setEnv(container, "OPERATOR_TUNNEL_CAFILE", caMountedPath)
	}
	return nil
}

func setEnv(container kubeObject, name, value string) {
	variables, _ := container["env"].([]any)
	container["env"] = append(slices.DeleteFunc(variables, func(entry any) bool {
		variable, _ := entry.(kubeObject)
		return variable["name"] == name
	}), kubeObject{"name": name, "value": value})
}

package cli_test

import (
	"encoding/pem"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/cli/manifest"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// installed is the parts of an operator's manifest that the CLI fills in.
type installed struct {
	image, joinToken, ca string
	env                  map[string]string
}

func readInstallation(t *testing.T, text string) installed {
	t.Helper()
	objects, err := manifest.Parse(manifest.File{Name: "stdout", Data: []byte(text)}, "")
	require.NoError(t, err)
	require.Equal(t, "Namespace", objects[0].Ref.Kind)
	found := installed{env: map[string]string{}}
	for _, object := range objects {
		switch object.Ref.Kind {
		case "Secret":
			found.joinToken = string(decode[struct{ Data struct{ Token []byte } }](t, string(object.JSON)).Data.Token)
		case "ConfigMap":
			found.ca = decode[struct{ Data map[string]string }](t, string(object.JSON)).Data["ca.crt"]
		case "Deployment":
			type container struct {
				Image string
				Env   []struct{ Name, Value string }
			}
			type pod struct {
				Spec struct{ Containers []container }
			}
			operator := decode[struct{ Spec struct{ Template pod } }](t, string(object.JSON)).Spec.Template.Spec.Containers[0]
			found.image = operator.Image
			for _, variable := range operator.Env {
				require.NotContains(t, found.env, variable.Name)
				found.env[variable.Name] = variable.Value
			}
			// It must follow the objects that it refers to, and name them.
			for _, earlier := range objects {
				if earlier.Ref.Kind == "Secret" || earlier.Ref.Kind == "ConfigMap" {
					require.Contains(t, string(object.JSON), `"name":"`+earlier.Ref.Name+`"`)
					require.Equal(t, object.Ref.Namespace, earlier.Ref.Namespace)
				}
			}
			return found
		}
	}
	require.FailNow(t, "the manifest has no Deployment")
	return found
}

// serveTLS returns an https address of the platform, and its certificate as PEM.
func (s *site) serveTLS() (url, certificate string) {
	server := httptest.NewTLSServer(s.handler)
	s.t.Cleanup(server.Close)
	return server.URL, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

func TestTheManifestJoinsItsCluster(t *testing.T) {
	s := newSite(t)
	_, certificate := s.serveTLS()
	withKey := s.file("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("private")}))+certificate)

	got := readInstallation(t, s.run("clusters manifest 007 --label env=prod --image registry.example/operator:1 "+
		"--platform-url https://tunnel.example/prefix --platform-ca-file", withKey).ok("admits one cluster"))
	require.Equal(t, "registry.example/operator:1", got.image)
	require.Equal(t, certificate, got.ca)
	require.Subset(t, got.env, map[string]string{
		"OPERATOR_TUNNEL_PLATFORMBASEURL": "https://tunnel.example/prefix",
		"OPERATOR_TUNNEL_CLUSTERNAME":     "007",
		"OPERATOR_TUNNEL_CAFILE":          "/etc/appbahn/ca/ca.crt",
	})
	s.register("007", got.joinToken)
	require.Equal(t, protocol.StatusApproved, s.cluster("007").Status)
	require.Equal(t, "prod", s.cluster("007").Labels["env"])

	again := readInstallation(t, s.run("clusters manifest 007 -o json").ok("no join token is made", "a pod cannot reach"))
	require.Empty(t, again.joinToken)
	require.Equal(t, "appbahn/operator:"+protocol.Release, again.image)
}

func TestTheManifestMakesATokenOnlyWhenItIsUsed(t *testing.T) {
	s := newSite(t)
	s.run("clusters manifest Edge").exits(2, "DNS label")
	s.run("clusters manifest edge --platform-url http://tunnel.example").exits(2, "--allow-http")
	s.run("clusters manifest edge --no-join-token --label a=b").exits(2)

	got := readInstallation(t, s.run("clusters manifest edge --no-join-token --platform-url http://tunnel.example --allow-http").ok())
	require.Empty(t, got.joinToken)
	require.Equal(t, "true", got.env["OPERATOR_TUNNEL_ALLOWHTTP"])
	require.Equal(t, "mine", readInstallation(t, s.run("clusters manifest edge --join-token mine").ok()).joinToken)
	require.Empty(t, decode[admin.List[admin.JoinToken]](t, s.run("tokens list -o json").ok()).Items)
}

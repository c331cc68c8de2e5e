package install_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/cli/exit"
	"github.com/appbahn/tunnel/platform/internal/cli/install"
	"github.com/appbahn/tunnel/platform/internal/cli/output"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func resolve(changes install.Changes, cluster *admin.Cluster) (install.Rights, error) {
	return changes.Resolve(cluster, nil, output.New(io.Discard, io.Discard))
}

// render returns the objects' kinds in order, and their JSON.
func render(t *testing.T, operator install.Operator, changes install.Changes, cluster *admin.Cluster) (kinds []string, text string) {
	t.Helper()
	var err error
	operator.Rights, err = resolve(changes, cluster)
	require.NoError(t, err)
	objects, err := operator.Objects()
	require.NoError(t, err)
	for _, object := range objects {
		kinds = append(kinds, object["kind"].(string))
	}
	encoded, err := json.Marshal(objects)
	require.NoError(t, err)
	return kinds, string(encoded)
}

func TestTheTokenAndTheCAComeBeforeTheDeploymentAndAKeyStaysOut(t *testing.T) {
	t.Parallel()
	kinds, _ := render(t, install.Operator{}, install.Changes{}, nil)
	require.NotContains(t, kinds, "Secret")
	require.NotContains(t, kinds, "ConfigMap")

	ca := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("a")}), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("b")})...)
	kinds, text := render(t, install.Operator{JoinToken: "token", CA: string(ca)}, install.Changes{}, nil)
	require.Contains(t, fmt.Sprint(kinds), "Secret ConfigMap Deployment")
	require.Contains(t, text, "BEGIN CERTIFICATE")
	require.NotContains(t, text, "PRIVATE KEY")
}

func TestWhatAClusterReportsIsKeptUntilItIsReset(t *testing.T) {
	t.Parallel()
	cluster := &admin.Cluster{Name: "edge", Permissions: &protocol.Permissions{DeniedNamespaces: []string{"vault"}, OperatorNamespace: "tools"}}
	_, text := render(t, install.Operator{}, install.Changes{DeniedNamespaces: []string{"bank"}}, cluster)
	require.Contains(t, text, `"value":"vault,bank"`)

	_, text = render(t, install.Operator{}, install.Changes{Reset: true}, cluster)
	require.NotContains(t, text, "vault")
	require.Contains(t, text, `"namespace":"tools"`, "the key is there")
	require.NotContains(t, text, "appbahn-system")
}

func TestLimitsAreNotDroppedByAccident(t *testing.T) {
	t.Parallel()
	_, err := resolve(install.Changes{AllowedNamespaces: []string{}}, nil)
	require.ErrorContains(t, err, "--allow-namespace is empty")
	require.Equal(t, exit.Usage, exit.CodeOf(err))

	_, err = resolve(install.Changes{}, &admin.Cluster{Name: "edge", Features: []string{protocol.FeatureCapabilities}})
	require.ErrorContains(t, err, "has yet to report")
	require.Equal(t, exit.Failed, exit.CodeOf(err))
}

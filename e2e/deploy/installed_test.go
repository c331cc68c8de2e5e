package deploy

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
)

var (
	installOnce sync.Once
	installedOK bool
)

// installed returns the shared API server after `kubectl apply -k deploy`.
func installed(t *testing.T) *harness.Kube {
	t.Helper()
	kube := harness.SharedKube(t)
	installOnce.Do(func() {
		// The harness has put the CRD there, which a user's cluster would not have.
		kube.Kubectl(t, "", "delete", "crd", "apps.tunnel.appbahn.eu").OK()
		result := kube.Kubectl(t, "", "apply", "-k", harness.Path(t, "deploy"), "--warnings-as-errors")
		result.OK()
		kube.Kubectl(t, "", "wait", "--for=condition=Established", "--timeout=90s", "crd/apps.tunnel.appbahn.eu").OK()
		installedOK = true
	})
	require.True(t, installedOK, "the install failed in another test")
	return kube
}

// account has the rights that the manifests give a service account.
func account(t *testing.T, name string) harness.User {
	t.Helper()
	return installed(t).AddUser(t, "system:serviceaccount:"+namespace+":"+name,
		"system:serviceaccounts", "system:serviceaccounts:"+namespace)
}

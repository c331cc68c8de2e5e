//go:build kind

package kind

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func testSecondApply(t *testing.T, f *fleet) {
	session := f.platform.awaitOnline(t, local)
	secrets, bundle := f.home.secrets(t), f.home.caBundle(t)

	f.home.kubectl(t, "apply", "-k", overlay(t, "deploy"))
	// The Job runs again, and deletes itself when it has finished.
	f.home.kubectl(t, "wait", "--for=delete", "job/appbahn-init-secrets", timeoutFlag)

	require.Equal(t, secrets, f.home.secrets(t))
	require.Equal(t, bundle, f.home.caBundle(t))
	require.Equal(t, session.ConnectedAt, f.platform.awaitOnline(t, local).ConnectedAt)
}

func (c *cluster) caBundle(t *testing.T) string {
	t.Helper()
	bundle := c.kubectl(t, "get", "validatingwebhookconfiguration/appbahn-operator", "--output=jsonpath={.webhooks[0].clientConfig.caBundle}")
	require.NotEmpty(t, bundle)
	return bundle
}

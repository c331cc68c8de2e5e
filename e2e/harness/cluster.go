package harness

import (
	"cmp"
	"crypto/rsa"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/harness/checkout"
	"github.com/appbahn/tunnel/e2e/harness/controlplane"
	"github.com/appbahn/tunnel/protocol/token"
)

const (
	keySecretName     = "appbahn-operator-key"
	allowedNamespaces = "OPERATOR_ALLOWED_NAMESPACES"
)

// Cluster is a slice of an API server that a platform sees as a cluster of its own.
type Cluster struct {
	Name string
	Kube *Kube
	// OperatorNamespace holds the key Secret and the Lease.
	OperatorNamespace string
	// Namespace exists. The operator may touch only it, and namespaces whose
	// names add a hyphen and more to it.
	Namespace string
	// Operator is the ServiceAccount that the operator runs as, with the shipped roles.
	Operator User

	t        testing.TB
	settings Env
}

// Kind is a kind to allow besides a profile's. Group is empty for the core
// group, and Resource is the plural.
type Kind = controlplane.Kind

// NewCluster creates the two namespaces, and the operator's account with the
// profile apps. Any test may use any name.
func (k *Kube) NewCluster(t testing.TB, name string) *Cluster {
	t.Helper()
	c := &Cluster{
		Name: name, Kube: k, t: t,
		OperatorNamespace: k.CreateNamespace(t, "operator"), Namespace: k.CreateNamespace(t, "apps"),
	}
	c.Allow("apps")
	c.Operator = k.OperatorAccount(t, c.OperatorNamespace)
	return c
}

// Allow replaces the operator's rights with a profile (apps, workloads or admin)
// and extra kinds. The roles are in force when it returns, and the settings are
// those of each operator that [Cluster.StartOperator] starts later.
//
// Under admin the operator may also touch kube-system, and it watches every kind
// of the API server, so prefer [StartKube] for it.
func (c *Cluster) Allow(profile string, extraKinds ...Kind) *Cluster {
	c.t.Helper()
	rights := controlplane.Rights{Profile: profile, ExtraKinds: extraKinds}
	settings, err := c.Kube.controlPlane.InstallOperator(c.t.Context(), c.OperatorNamespace, rights)
	require.NoError(c.t, err)
	// The cluster's own namespaces stand in for "all".
	allowed := cmp.Or(settings[allowedNamespaces], "*")
	settings[allowedNamespaces] = strings.Replace(allowed, "*", c.Namespace+","+c.Namespace+"-*", 1)
	c.settings = settings
	return c
}

// OperatorEnv returns the settings of this cluster's operator, with no webhook.
func (c *Cluster) OperatorEnv(platformURL string, overrides ...Env) Env {
	return merge(merge(c.settings, Env{
		"KUBECONFIG":                      c.Operator.Kubeconfig,
		"OPERATOR_TUNNEL_PLATFORMBASEURL": platformURL,
		"OPERATOR_TUNNEL_CLUSTERNAME":     c.Name,
		"OPERATOR_NAMESPACE":              c.OperatorNamespace,
	}), overrides...)
}

// StartOperator starts an operator and does not wait for it. A second call gives
// the cluster a second pod.
func (c *Cluster) StartOperator(platformURL string, overrides ...Env) *Program {
	c.t.Helper()
	return StartProgram(c.t, "the operator of "+c.Name, c.OperatorEnv(platformURL, overrides...), Binary(c.t, checkout.Operator))
}

// AutoApproval holds the settings that make a platform read this cluster's key Secret.
func (c *Cluster) AutoApproval() Env {
	return Env{"KUBECONFIG": c.Kube.Kubeconfig, "PLATFORM_OPERATOR_NAMESPACE": c.OperatorNamespace}
}

// KeySecret waits until an operator has stored its key.
func (c *Cluster) KeySecret() *corev1.Secret {
	c.t.Helper()
	secret := &corev1.Secret{}
	Eventually(c.t, func(collect *assert.CollectT) {
		key := client.ObjectKey{Namespace: c.OperatorNamespace, Name: keySecretName}
		assert.NoError(collect, c.Kube.Client.Get(c.t.Context(), key, secret))
	}, "the operator stores its key")
	return secret
}

// Fingerprint returns the fingerprint of the public key in [Cluster.KeySecret].
func (c *Cluster) Fingerprint() string {
	c.t.Helper()
	key, err := token.ParsePublicKey(c.KeySecret().Data["public-key"])
	require.NoError(c.t, err)
	return token.Fingerprint(key)
}

// PrivateKey returns the key in [Cluster.KeySecret], with which a test can speak for the cluster.
func (c *Cluster) PrivateKey() *rsa.PrivateKey {
	c.t.Helper()
	key, err := token.ParsePrivateKey(c.KeySecret().Data["private-key"])
	require.NoError(c.t, err)
	return key
}

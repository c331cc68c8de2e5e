// Package keystore keeps what tells a cluster from all others: its keys, in a
// Secret, and the UID that gives a copied key away.
package keystore

import (
	"bytes"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol/token"
)

const (
	secretName   = "appbahn-operator-key"
	privateEntry = "private-key"
	publicEntry  = "public-key"
	nextEntry    = "next-private-key"

	requestTimeout = 30 * time.Second
)

// Secret is a [tunnel.KeyStore]. Entries that it does not know stay as they are.
type Secret struct {
	secrets   typedcorev1.SecretInterface
	namespace string
}

// New returns the store in the operator's own namespace.
func New(client typedcorev1.SecretsGetter, namespace string) *Secret {
	return &Secret{secrets: client.Secrets(namespace), namespace: namespace}
}

// Load returns the stored keys, or none. It never writes.
func (s *Secret) Load(ctx context.Context) (tunnel.Keys, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, keys, err := s.read(ctx)
	return keys, err
}

// Update stores what change returns, on condition of the version that it read.
// So of two pods that race, the loser sees the winner's key.
func (s *Secret) Update(ctx context.Context, change func(tunnel.Keys) tunnel.Keys) (tunnel.Keys, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for {
		secret, stored, err := s.read(ctx)
		if err != nil {
			return tunnel.Keys{}, err
		}
		keys := change(stored)
		data, err := encode(secret.Data, stored, keys)
		if err != nil {
			return tunnel.Keys{}, err
		}
		err = s.write(ctx, secret, data)
		switch {
		case err == nil:
			return keys, nil
		case !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err):
			return tunnel.Keys{}, tunnel.Retry(fmt.Errorf("write %s: %w", s, err))
		}
	}
}

// String names the Secret in messages.
func (s *Secret) String() string { return "the Secret " + s.namespace + "/" + secretName }

// read returns the Secret and its keys. If there is none, it returns a new one with no resourceVersion.
func (s *Secret) read(ctx context.Context) (*corev1.Secret, tunnel.Keys, error) {
	secret, err := s.secrets.Get(ctx, secretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: secretName}}, tunnel.Keys{}, nil
	}
	if err != nil {
		return nil, tunnel.Keys{}, tunnel.Retry(fmt.Errorf("read %s: %w", s, err))
	}
	current, currentErr := parse(secret, privateEntry)
	next, nextErr := parse(secret, nextEntry)
	if err := errors.Join(currentErr, nextErr); err != nil {
		return nil, tunnel.Keys{}, fmt.Errorf("%s is left as it is; restore it, or delete it to get a new key: %w", s, err)
	}
	return secret, tunnel.Keys{Current: current, Next: next}, nil
}

func (s *Secret) write(ctx context.Context, secret *corev1.Secret, data map[string][]byte) (err error) {
	if maps.EqualFunc(secret.Data, data, bytes.Equal) {
		return nil
	}
	secret.Data = data
	if secret.ResourceVersion == "" {
		_, err = s.secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else {
		_, err = s.secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}

func parse(secret *corev1.Secret, entry string) (*rsa.PrivateKey, error) {
	if len(secret.Data[entry]) == 0 {
		return nil, nil
	}
	key, err := token.ParsePrivateKey(secret.Data[entry])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", entry, err)
	}
	return key, nil
}

// encode returns the Secret's new data. It keeps the text of a key that has not
// changed, as its owner wrote it.
func encode(old map[string][]byte, stored, keys tunnel.Keys) (map[string][]byte, error) {
	data := map[string][]byte{}
	maps.Copy(data, old)
	if keys.Current != nil {
		if public, err := token.ParsePublicKey(data[publicEntry]); err != nil || !public.Equal(&keys.Current.PublicKey) {
			data[publicEntry] = token.EncodePublicKey(&keys.Current.PublicKey)
		}
	}
	return data, errors.Join(
		setEntry(data, privateEntry, stored.Current, keys.Current),
		setEntry(data, nextEntry, stored.Next, keys.Next),
	)
}

func setEntry(data map[string][]byte, entry string, stored, key *rsa.PrivateKey) (err error) {
	switch {
	case key == nil:
		delete(data, entry)
	case stored == nil || !stored.Equal(key):
		data[entry], err = token.EncodePrivateKey(key)
	}
	return err
}

// Repairing is a store whose Load also rewrites a missing or wrong
// public-key, since the platform approves the local cluster by that entry.
type Repairing struct{ *Secret }

// Load returns the stored keys, and creates none.
func (r Repairing) Load(ctx context.Context) (tunnel.Keys, error) {
	return r.Update(ctx, func(stored tunnel.Keys) tunnel.Keys { return stored })
}

// ClusterUID returns the UID of kube-system, which lasts as long as the
// cluster does and, unlike a key, does not survive being copied.
func ClusterUID(ctx context.Context, client typedcorev1.NamespacesGetter) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	namespace, err := client.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("read the cluster's UID from Kubernetes: %w", err)
	}
	return string(namespace.UID), nil
}

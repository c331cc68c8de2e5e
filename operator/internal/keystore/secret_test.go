package keystore_test

import (
	"bytes"
	"crypto/rsa"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/operator/internal/keystore"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol/token"
)

var cluster clustertest.Cluster

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// newStore also returns the Secret, which it creates if given data.
func newStore(t *testing.T, data map[string][]byte) (*keystore.Secret, *corev1.Secret) {
	t.Parallel()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "keys-"}}
	require.NoError(t, cluster.Create(t.Context(), namespace))
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "appbahn-operator-key"}, Data: data}
	if data != nil {
		require.NoError(t, cluster.Create(t.Context(), secret))
	}
	return keystore.New(typedcorev1.NewForConfigOrDie(cluster.Config), namespace.Name), secret
}

func stored(t *testing.T, secret *corev1.Secret) map[string][]byte {
	live := &corev1.Secret{}
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKeyFromObject(secret), live))
	return live.Data
}

func newKey(t *testing.T) (*rsa.PrivateKey, []byte) {
	key, err := token.GenerateKey()
	require.NoError(t, err)
	text, err := token.EncodePrivateKey(key)
	require.NoError(t, err)
	return key, text
}

func TestPodsThatRaceEndWithOneKey(t *testing.T) {
	store, secret := newStore(t, nil)
	got := make([]tunnel.Keys, 4)
	var pods, haveRead sync.WaitGroup
	haveRead.Add(len(got))
	for i := range got {
		own, _ := newKey(t)
		pods.Go(func() {
			var err error
			got[i], err = store.Update(t.Context(), func(keys tunnel.Keys) tunnel.Keys {
				if keys.Current == nil {
					haveRead.Done()
					haveRead.Wait()
					keys.Current = own
				}
				return keys
			})
			assert.NoError(t, err)
		})
	}
	pods.Wait()
	for _, keys := range got {
		require.Equal(t, token.EncodePublicKey(&keys.Current.PublicKey), stored(t, secret)["public-key"])
	}
}

func TestLoadingCreatesNothing(t *testing.T) {
	store, secret := newStore(t, nil)
	for _, loader := range []tunnel.KeyStore{store, keystore.Repairing{Secret: store}} {
		keys, err := loader.Load(t.Context())
		require.NoError(t, err)
		require.Zero(t, keys)
	}
	require.True(t, apierrors.IsNotFound(cluster.Get(t.Context(), client.ObjectKeyFromObject(secret), secret)))
}

func TestAKeyThatDoesNotParseIsNeverReplaced(t *testing.T) {
	key, text := newKey(t)
	for entry, data := range map[string]map[string][]byte{
		"private-key":      {"private-key": text[:200]},
		"next-private-key": {"private-key": text, "next-private-key": []byte("oops")},
	} {
		t.Run(entry, func(t *testing.T) {
			store, secret := newStore(t, data)
			_, err := store.Update(t.Context(), func(tunnel.Keys) tunnel.Keys { return tunnel.Keys{Current: key} })
			require.ErrorContains(t, err, secret.Namespace+"/appbahn-operator-key")
			require.ErrorContains(t, err, " "+entry+":")
			require.NotErrorAs(t, err, new(*tunnel.Error), "waiting would not help")
			require.Equal(t, data, stored(t, secret))
		})
	}
}

func TestThePublicKeyFollowsARotation(t *testing.T) {
	first, firstText := newKey(t)
	second, secondText := newKey(t)
	store, secret := newStore(t, map[string][]byte{"private-key": firstText, "note": []byte("kept")})

	_, err := store.Update(t.Context(), func(keys tunnel.Keys) tunnel.Keys { return tunnel.Keys{Current: keys.Current, Next: second} })
	require.NoError(t, err)
	require.Equal(t, map[string][]byte{
		"private-key": firstText, "public-key": token.EncodePublicKey(&first.PublicKey), "next-private-key": secondText, "note": []byte("kept"),
	}, stored(t, secret))

	_, err = store.Update(t.Context(), func(keys tunnel.Keys) tunnel.Keys { return tunnel.Keys{Current: keys.Next} })
	require.NoError(t, err)
	require.Equal(t, map[string][]byte{
		"private-key": secondText, "public-key": token.EncodePublicKey(&second.PublicKey), "note": []byte("kept"),
	}, stored(t, secret))
}

func TestAKeySavedOnWindowsIsKeptAndItsPublicHalfRepaired(t *testing.T) {
	key, text := newKey(t)
	other, _ := newKey(t)
	saved := append([]byte("\ufeff"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
	store, secret := newStore(t, map[string][]byte{"private-key": saved, "public-key": token.EncodePublicKey(&other.PublicKey)})

	keys, err := keystore.Repairing{Secret: store}.Load(t.Context())
	require.NoError(t, err)
	require.True(t, key.Equal(keys.Current))
	require.Equal(t, map[string][]byte{"private-key": saved, "public-key": token.EncodePublicKey(&key.PublicKey)}, stored(t, secret))
}

func TestAnAPIServerThatIsAwayIsNotAMissingKey(t *testing.T) {
	config := cluster.Intercepted(func(request *http.Request) error {
		assert.True(t, request.Method == http.MethodGet && strings.Contains(request.URL.Path, "secrets"))
		return errors.New("connection refused")
	})
	_, err := keystore.New(typedcorev1.NewForConfigOrDie(config), "default").Load(t.Context())
	var transient *tunnel.Error
	require.ErrorAs(t, err, &transient)
	require.True(t, transient.Retry)
}

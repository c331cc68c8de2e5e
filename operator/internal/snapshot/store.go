// Package snapshot holds the admin config and the policy that are in force. It
// keeps them in the cluster, so that they hold while the platform is away.
package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

// Store holds both snapshots, and reads them from the cluster once, on first use.
// Only the leader may use it: what a standby read would be out of date by
// the time it took over.
type Store struct {
	config        slot[protocol.AdminConfig]
	policy        slot[protocol.QuotaRBAC]
	configChanged chan event.GenericEvent
}

// NewStore returns a store that keeps its ConfigMaps in namespace. The client must not read from a cache.
func NewStore(c client.Client, namespace string, logger *slog.Logger) *Store {
	return &Store{
		config:        slot[protocol.AdminConfig]{document: document{c, namespace, "appbahn-admin-config"}, logger: logger},
		policy:        slot[protocol.QuotaRBAC]{document: document{c, namespace, "appbahn-quota-rbac"}, logger: logger},
		configChanged: make(chan event.GenericEvent, 1),
	}
}

// AdminConfig returns nil while the cluster has none. The result is shared: do not change it.
func (s *Store) AdminConfig(ctx context.Context) (*protocol.AdminConfig, error) {
	loaded, err := s.config.get(ctx)
	return loaded.content, err
}

// QuotaRBAC returns nil while the cluster has none. The result is shared: do not change it.
func (s *Store) QuotaRBAC(ctx context.Context) (*protocol.QuotaRBAC, error) {
	loaded, err := s.policy.get(ctx)
	return loaded.content, err
}

// AdminConfigChanged wakes its one reader after each new admin config.
func (s *Store) AdminConfigChanged() <-chan event.GenericEvent { return s.configChanged }

// Revisions returns those in force. A snapshot that is missing or damaged has 0,
// so the platform sends it again.
func (s *Store) Revisions(ctx context.Context) (tunnel.Revisions, error) {
	config, configErr := s.config.get(ctx)
	policy, policyErr := s.policy.get(ctx)
	return tunnel.Revisions{AdminConfig: config.revision, QuotaRBAC: policy.revision}, errors.Join(configErr, policyErr)
}

// ApplyAdminConfig puts next in force, even when it then fails to save it.
func (s *Store) ApplyAdminConfig(ctx context.Context, next protocol.Snapshot[protocol.AdminConfig]) error {
	err := s.config.set(ctx, next)
	select {
	case s.configChanged <- event.GenericEvent{}:
	default:
	}
	return err
}

// ApplyQuotaRBAC puts next in force, even when it then fails to save it.
func (s *Store) ApplyQuotaRBAC(ctx context.Context, next protocol.Snapshot[protocol.QuotaRBAC]) error {
	return s.policy.set(ctx, next)
}

// current is the snapshot in force. Its content is nil if there is none.
type current[T any] struct {
	revision int64
	content  *T
}

// slot is one sort of snapshot. Once it is loaded, readers never wait for a save.
type slot[T protocol.AdminConfig | protocol.QuotaRBAC] struct {
	document document
	logger   *slog.Logger
	// mu lets one load or save run at a time.
	mu     sync.Mutex
	loaded atomic.Pointer[current[T]]
}

// get returns the snapshot in force, and loads it first if no call has yet.
func (s *slot[T]) get(ctx context.Context) (current[T], error) {
	if loaded := s.loaded.Load(); loaded != nil {
		return *loaded, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loaded.Load() == nil {
		stored, err := s.load(ctx)
		if err != nil {
			return current[T]{}, fmt.Errorf("read ConfigMap %s: %w", s.document.name, err)
		}
		s.loaded.Store(&stored)
	}
	return *s.loaded.Load(), nil
}

func (s *slot[T]) load(ctx context.Context) (current[T], error) {
	text, err := s.document.read(ctx)
	var stored protocol.Snapshot[T]
	if err == nil && text != "" && json.Unmarshal([]byte(text), &stored) != nil {
		err = errDamaged
	}
	if errors.Is(err, errDamaged) {
		s.logger.Error("ignoring a stored snapshot until the platform sends it again", "configMap", s.document.name, "error", err)
		return current[T]{}, nil
	}
	// Release 0.1.0 also stored revision 0, which means that the platform has none.
	if err != nil || stored.Revision == 0 {
		return current[T]{}, err
	}
	return current[T]{stored.Revision, &stored.Snapshot}, nil
}

// set puts next in force, and then saves it.
func (s *slot[T]) set(ctx context.Context, next protocol.Snapshot[T]) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.loaded.Store(&current[T]{next.Revision, &next.Snapshot})
	text, err := json.Marshal(next)
	if err == nil {
		err = s.document.write(ctx, string(text))
	}
	if err != nil {
		return fmt.Errorf("save ConfigMap %s: %w", s.document.name, err)
	}
	return nil
}

const (
	// partBytes is well under the 1 MiB that a ConfigMap may hold.
	partBytes = 512 << 10

	documentLabel = "tunnel.appbahn.eu/snapshot"
	textKey       = "snapshot.json"
	digestKey     = "sha256"
)

var errDamaged = errors.New("it was edited, or a part of it was deleted")

// document is a text of any length in ConfigMaps. The one with its name holds
// the start and a digest; further parts are named after that digest. Writing
// the first one last makes a change atomic.
type document struct {
	client    client.Client
	namespace string
	name      string
}

// read returns the whole text, or "" when nothing is stored.
func (d document) read(ctx context.Context) (string, error) {
	var head corev1.ConfigMap
	if err := d.client.Get(ctx, client.ObjectKey{Namespace: d.namespace, Name: d.name}, &head); err != nil {
		return "", client.IgnoreNotFound(err)
	}
	text, digest := head.Data[textKey], head.Data[digestKey]
	if sum, err := hex.DecodeString(digest); err != nil || len(sum) != sha256.Size {
		return "", errDamaged
	}
	for index := 1; digestOf(text) != digest; index++ {
		var part corev1.ConfigMap
		err := d.client.Get(ctx, client.ObjectKey{Namespace: d.namespace, Name: d.partName(digest, index)}, &part)
		if apierrors.IsNotFound(err) {
			return "", errDamaged
		}
		if err != nil {
			return "", err
		}
		text += part.Data[textKey]
	}
	return text, nil
}

// write stores the text, and then deletes the parts of earlier ones.
func (d document) write(ctx context.Context, text string) error {
	digest, parts := digestOf(text), split(text)
	written := map[string]bool{}
	for index := len(parts) - 1; index >= 0; index-- {
		part := &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: d.namespace, Name: d.partName(digest, index), Labels: map[string]string{documentLabel: d.name},
			},
			Data: map[string]string{textKey: parts[index], digestKey: digest},
		}
		if err := d.put(ctx, part); err != nil {
			return err
		}
		written[part.Name] = true
	}
	return d.deleteAllBut(ctx, written)
}

func (d document) put(ctx context.Context, part *corev1.ConfigMap) error {
	err := d.client.Update(ctx, part)
	if apierrors.IsNotFound(err) {
		return d.client.Create(ctx, part)
	}
	return err
}

func (d document) deleteAllBut(ctx context.Context, keep map[string]bool) error {
	var parts metav1.PartialObjectMetadataList
	parts.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMapList"))
	if err := d.client.List(ctx, &parts, client.InNamespace(d.namespace), client.MatchingLabels{documentLabel: d.name}); err != nil {
		return err
	}
	for _, part := range parts.Items {
		if keep[part.Name] {
			continue
		}
		if err := d.client.Delete(ctx, &corev1.ConfigMap{ObjectMeta: part.ObjectMeta}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the old part %s: %w", part.Name, err)
		}
	}
	return nil
}

func (d document) partName(digest string, index int) string {
	if index == 0 {
		return d.name
	}
	return d.name + "-" + digest[:12] + "-" + strconv.Itoa(index)
}

func digestOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// split cuts a text into parts. It never cuts a character, since each part must be text by itself.
func split(text string) []string {
	var parts []string
	for len(text) > partBytes {
		end := partBytes
		for !utf8.RuneStart(text[end]) {
			end--
		}
		parts, text = append(parts, text[:end]), text[end:]
	}
	return append(parts, text)
}

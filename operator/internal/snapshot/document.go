package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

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

func digestOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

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

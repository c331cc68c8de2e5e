package tunnel_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

// source is a cluster's objects, by name.
type source struct {
	mu        sync.Mutex
	objects   map[string]json.RawMessage
	listError error
	// afterList, if set, runs between the listing and its return.
	afterList func()
}

func newSource() *source { return &source{objects: map[string]json.RawMessage{}} }

func (s *source) attach(config *tunnel.Config) { config.Objects = s }

func refTo(name string) protocol.ObjectRef {
	return protocol.ObjectRef{APIVersion: "v1", Kind: "Thing", Name: name}
}

func (s *source) put(name string, version, specBytes int) protocol.ObjectRef {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[name] = fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Thing","metadata":{"name":%q},"spec":%q,"status":{"version":%d}}`,
		name, strings.Repeat("x", specBytes), version)
	return refTo(name)
}

func (s *source) with(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *source) List(context.Context) (refs []protocol.ObjectRef, err error) {
	s.with(func() {
		for _, name := range slices.Sorted(maps.Keys(s.objects)) {
			refs = append(refs, refTo(name))
		}
		err = s.listError
	})
	if s.afterList != nil {
		s.afterList()
	}
	return refs, err
}

func (s *source) Get(_ context.Context, ref protocol.ObjectRef) (manifest json.RawMessage, _ error) {
	s.with(func() { manifest = s.objects[ref.Name] })
	return manifest, nil
}

// eventsOf returns what the platform has stored of one type, in order.
func eventsOf[T any](p *platform, eventType protocol.EventType) (events []T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, batch := range p.batches {
		for _, event := range batch.Events {
			if decode[struct{ Type protocol.EventType }](p.t, event).Type == eventType {
				events = append(events, decode[T](p.t, event))
			}
		}
	}
	return events
}

type thing struct {
	Metadata  struct{ Name string }
	Spec      string
	Status    struct{ Version int }
	truncated bool
}

// replay builds the mirror by the protocol's rules, and fails the test if the
// numbering has a hole or an object goes backwards.
type replay struct {
	mirror    map[string]thing
	completed int
	// sinceBegin holds what was reported after the present sync's first chunk.
	sinceBegin map[string]bool
	nextChunk  int
}

func (p *platform) replay() replay {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := replay{mirror: map[string]thing{}, sinceBegin: map[string]bool{}}
	var sequence int64
	for _, batch := range p.batches {
		if batch.Sequence <= sequence {
			continue
		}
		sequence++
		if batch.Sequence != sequence {
			p.t.Errorf("batch %d came in place of %d", batch.Sequence, sequence)
		}
		for _, event := range batch.Events {
			r.apply(p, event)
		}
	}
	return r
}

func (r *replay) apply(p *platform, event json.RawMessage) {
	chunk := decode[protocol.FullSyncChunk](p.t, event)
	if chunk.Type == protocol.EventResourceDeleted {
		for _, ref := range decode[protocol.ResourceDeleted](p.t, event).Items {
			delete(r.mirror, ref.Name)
		}
		return
	}
	if chunk.Type == protocol.EventFullSyncChunk {
		if chunk.ChunkIndex == 0 {
			r.sinceBegin, r.nextChunk = map[string]bool{}, 0
		}
		r.nextChunk++
		if chunk.ChunkIndex != r.nextChunk-1 {
			p.t.Errorf("chunk %d came in place of %d", chunk.ChunkIndex, r.nextChunk-1)
		}
	}
	for _, item := range chunk.Items {
		object := decode[thing](p.t, item.Resource)
		name := object.Metadata.Name
		object.truncated = item.Truncated
		if object.Status.Version < r.mirror[name].Status.Version {
			p.t.Errorf("%s went back to version %d", name, object.Status.Version)
		}
		r.mirror[name], r.sinceBegin[name] = object, true
	}
	if chunk.Complete {
		r.completed++
		maps.DeleteFunc(r.mirror, func(name string, _ thing) bool { return !r.sinceBegin[name] })
	}
}

func (p *platform) awaitSyncs(count int) replay {
	p.t.Helper()
	eventually(p.t, func() bool { return p.replay().completed >= count }, "a full sync")
	return p.replay()
}

func (p *platform) awaitVersion(name string, version int) {
	p.t.Helper()
	eventually(p.t, func() bool { return p.replay().mirror[name].Status.Version == version }, "the mirror of "+name)
}

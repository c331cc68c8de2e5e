package readiness

import "sync"

// cache remembers results by everything that they were computed from, so an
// entry is never wrong. Past its budget it forgets entries at random.
type cache[Key, Inputs comparable, Value any] struct {
	mu      sync.Mutex
	entries map[Key]cacheEntry[Inputs, Value]
	bytes   int
}

type cacheEntry[Inputs, Value any] struct {
	inputs Inputs
	value  Value
	bytes  int
}

const (
	cacheBytes = 16 << 20
	// entryBytes is about what an entry, or an object in it, takes beside its messages.
	entryBytes = 400
)

// get returns the key's value, if it was computed from the same inputs.
func (m *cache[Key, Inputs, Value]) get(key Key, inputs Inputs) (Value, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry, found := m.entries[key]
	return entry.value, found && entry.inputs == inputs
}

// put stores a value of about that many bytes.
func (m *cache[Key, Inputs, Value]) put(key Key, inputs Inputs, value Value, bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[Key]cacheEntry[Inputs, Value]{}
	}
	bytes += entryBytes
	m.bytes += bytes - m.entries[key].bytes
	m.entries[key] = cacheEntry[Inputs, Value]{inputs, value, bytes}
	for other, entry := range m.entries {
		if m.bytes <= cacheBytes {
			break
		}
		delete(m.entries, other)
		m.bytes -= entry.bytes
	}
}

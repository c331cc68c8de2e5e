package batch

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Set collects names for a loop that handles each once, however often it was added.
type Set struct {
	mu    sync.Mutex
	names sets.Set[string]
	ready chan struct{}
}

// NewSet returns an empty set.
func NewSet() *Set { return &Set{names: sets.New[string](), ready: make(chan struct{}, 1)} }

// Add puts names in the set. It never blocks.
func (s *Set) Add(names ...string) {
	if len(names) == 0 {
		return
	}
	s.mu.Lock()
	s.names.Insert(names...)
	s.mu.Unlock()
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// Ready receives after an Add. The set may have been emptied since.
func (s *Set) Ready() <-chan struct{} { return s.ready }

// Take empties the set.
func (s *Set) Take() []string {
	s.mu.Lock()
	names := s.names
	s.names = sets.New[string]()
	s.mu.Unlock()
	return names.UnsortedList()
}

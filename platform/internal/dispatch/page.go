package dispatch

import (
	"context"

	"github.com/appbahn/tunnel/platform/internal/store"
)

const (
	pageCommands = 1024
	pageBytes    = 1 << 20
	// smallPageBytes is so little that every stream may hold it outside the page budget.
	smallPageBytes = 8 << 10
)

// sendPage sends the next commands from the table. Slow streams can hold the
// whole page budget, so without it small commands still go.
func (s *Session) sendPage(ctx context.Context, through int64) error {
	// The size is known only after the read, so the most is set aside first.
	held := s.hub.maxPageBytes
	if !s.hub.pageMemory.TryAcquire(held) {
		if sent, err := s.sendSmallPage(ctx, through); sent || err != nil {
			return err
		}
		if err := s.hub.pageMemory.Acquire(ctx, held); err != nil {
			return err
		}
	}
	defer func() { s.hub.pageMemory.Release(held) }()
	commands, through, err := s.readPage(ctx, store.Backlog{Through: through, MaxBytes: pageBytes})
	if err != nil {
		return err
	}
	spare := max(0, held-store.PayloadBytes(commands))
	s.hub.pageMemory.Release(spare)
	held -= spare
	return s.sendCommands(commands, through)
}

// sendSmallPage reports false if the next command is a large one.
func (s *Session) sendSmallPage(ctx context.Context, through int64) (bool, error) {
	commands, through, err := s.readPage(ctx, store.Backlog{Through: through, MaxBytes: smallPageBytes, SmallOnly: true})
	if err != nil || through == s.cursor {
		return false, err
	}
	return true, s.sendCommands(commands, through)
}

func (s *Session) readPage(ctx context.Context, page store.Backlog) ([]*store.Command, int64, error) {
	if err := s.hub.queries.Acquire(ctx, 1); err != nil {
		return nil, 0, err
	}
	defer s.hub.queries.Release(1)
	page.ClusterName, page.After, page.MaxCommands = s.cluster, s.cursor, int(min(pageCommands, window-s.inFlight))
	return s.hub.Store.ReadBacklog(ctx, page)
}

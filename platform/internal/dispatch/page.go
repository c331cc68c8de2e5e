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
	// fewCommands are likely to fit a small page.
	fewCommands = 8
	// smallPagesPerRead bounds a shared read.
	smallPagesPerRead = 512
)

// sendPage sends the next commands from the table. Small pages come first for a
// few commands, since many streams share their read, and also when slow streams
// hold the whole page budget.
func (s *Session) sendPage(ctx context.Context, through int64) error {
	// The size is known only after the read, so the most is set aside first.
	held := s.hub.maxPageBytes
	if through-s.cursor <= fewCommands || !s.hub.pageMemory.TryAcquire(held) {
		if sent, err := s.sendSmallPage(ctx, through); sent || err != nil {
			return err
		}
		if err := s.hub.pageMemory.Acquire(ctx, held); err != nil {
			return err
		}
	}
	defer func() { s.hub.pageMemory.Release(held) }()
	pages, err := s.hub.readPages(ctx, []store.Backlog{s.backlog(through, pageBytes)})
	if err != nil {
		return err
	}
	spare := max(0, held-pages[0].PayloadBytes)
	s.hub.pageMemory.Release(spare)
	held -= spare
	return s.sendCommands(pages[0].Commands, pages[0].Through)
}

// sendSmallPage reports false if the next command is a large one.
func (s *Session) sendSmallPage(ctx context.Context, through int64) (bool, error) {
	backlog := s.backlog(through, smallPageBytes)
	backlog.SmallOnly = true
	page, err := s.hub.smallPages.Do(ctx, backlog)
	if err != nil || page.Through == s.cursor {
		return false, err
	}
	return true, s.sendCommands(page.Commands, page.Through)
}

func (s *Session) backlog(through int64, maxBytes int) store.Backlog {
	return store.Backlog{
		ClusterName: s.cluster, After: s.cursor, Through: through,
		MaxCommands: int(min(pageCommands, window-s.inFlight)), MaxBytes: maxBytes,
	}
}

func (h *Hub) readPages(ctx context.Context, backlogs []store.Backlog) ([]store.BacklogPage, error) {
	if err := h.queries.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer h.queries.Release(1)
	return h.Store.ReadBacklogs(ctx, backlogs)
}

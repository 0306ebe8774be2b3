package consumer

import (
	"context"
	"sync"
	"sync/atomic"
)

// pollGate keeps assignments from changing between a poll and the lookup of the
// partitions that it returned. Otherwise records fetched under one assignment
// could be taken for the start of the next, and those before them be skipped.
type pollGate struct {
	queue, held sync.Mutex // queue keeps the poller from barging back in
	interrupt   atomic.Pointer[context.CancelFunc]
}

// enter is for the poller. The context that it returns ends when someone waits.
func (g *pollGate) enter(ctx context.Context) (_ context.Context, leave func()) {
	ctx, cancel := context.WithCancel(ctx)
	g.queue.Lock()
	defer g.queue.Unlock()
	g.held.Lock()
	g.interrupt.Store(&cancel)
	return ctx, func() { cancel(); g.held.Unlock() }
}

// between runs f between two polls.
func (g *pollGate) between(f func()) {
	g.queue.Lock()
	defer g.queue.Unlock()
	if cancel := g.interrupt.Load(); cancel != nil {
		(*cancel)()
	}
	g.held.Lock()
	defer g.held.Unlock()
	f()
}

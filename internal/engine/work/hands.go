package work

import (
	"slices"
	"sync"
)

// hands are the goroutines that call the handler for the runs of convoys. They start
// as they are needed. Without a store there are none, and the methods that are
// called in any case do nothing.
type hands struct {
	goroutines *sync.WaitGroup

	mu            sync.Mutex
	given         sync.Cond
	queue         []*Run
	started, idle int // idle ones have not been signalled
	most          int // the pool's lock is held too when it changes
	unused        int // the fewest that have been idle since the last shed
	retiring      int // so many are to end instead of waiting
	dismissed     bool
}

func newHands(most int, goroutines *sync.WaitGroup) *hands {
	h := &hands{most: most, goroutines: goroutines}
	h.given.L = &h.mu
	return h
}

// give has runs handled, and their worker told when each has ended.
func (h *hands) give(runs []*Run) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range runs {
		if r.IsCut() {
			r.worker.mailbox.post(r, true)
			continue
		}
		h.queue = append(h.queue, r)
		if h.idle > 0 {
			h.idle--
			h.unused = min(h.unused, h.idle)
			h.given.Signal()
		} else if h.started < h.most {
			h.started++
			h.goroutines.Go(h.work)
		}
	}
}

// allow changes how many there may be. Those that are too many end after their runs.
func (h *hands) allow(most int) {
	if h == nil || most == h.most {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.most, h.idle, h.unused = most, 0, 0
	h.given.Broadcast()
	for range min(len(h.queue), most-h.started) {
		h.started++
		h.goroutines.Go(h.work)
	}
}

// shed ends as many as have not been needed since it was last called.
func (h *hands) shed() {
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for range h.unused {
		h.given.Signal()
	}
	h.idle -= h.unused
	h.retiring, h.unused = h.retiring+h.unused, h.idle
}

func (h *hands) work() {
	for r := h.next(); r != nil; r = h.next() {
		w := r.worker
		r.call(w.executor.Handle)
		r.Cut()
		w.mailbox.post(r, true)
	}
}

// next returns nil once the hands are dismissed, or this one is too many.
func (h *hands) next() (r *Run) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for len(h.queue) == 0 || h.started > h.most {
		if h.dismissed || h.started > h.most || h.retiring > 0 {
			h.started, h.retiring = h.started-1, max(h.retiring-1, 0)
			return nil
		}
		h.idle++
		h.given.Wait()
	}
	r, h.queue = h.queue[0], h.queue[1:]
	return r
}

// dropCut sends back the runs that were cut while they waited, so that their lanes
// and their claims do not wait for a hand that may never be free.
func (h *hands) dropCut() {
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.queue = slices.DeleteFunc(h.queue, func(r *Run) bool {
		cut := r.IsCut()
		if cut {
			r.worker.mailbox.post(r, true)
		}
		return cut
	})
}

func (h *hands) dismiss() {
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dismissed = true
	h.given.Broadcast()
}

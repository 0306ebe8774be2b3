package consumer

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"
)

// pool is the workers. They start as they are needed: whoever makes a lane ready
// wakes one, and each that finds work wakes the next.
type pool struct {
	runs   []*run // one for each worker
	idle   []*run
	waking bool // a worker is on its way to look for work
	held   int  // the sizes of the active runs

	ended atomic.Pointer[run] // a list of the runs that wait to be settled; it needs no lock
}

// wake has a worker look at the ready lanes, if there are any. Locked.
func (e *engine) wake() {
	p := &e.pool
	if p.waking || e.phase == stopped || !e.lanes.Ready() {
		return
	}
	if last := len(p.idle) - 1; last >= 0 {
		p.idle[last].filled <- false
		p.idle, p.waking = p.idle[:last], true
	} else if len(p.runs) < e.workers {
		r := &run{filled: make(chan bool, 1)}
		p.runs, p.waking = append(p.runs, r), true
		e.owned.Go(func() { e.work(r) })
	}
}

func (e *engine) work(r *run) {
	for {
		e.mu.Lock()
		if e.phase == stopped {
			e.unlock()
			return
		}
		e.pool.waking = false
		e.assign(r, time.Now())
		e.unlock()

		for <-r.filled {
			e.perform(r)
			e.handIn(r)
		}
	}
}

// assign fills a worker's run and sets it going, or else makes the worker idle. Locked.
func (e *engine) assign(r *run, now time.Time) {
	switch {
	case e.phase == stopped:
		r.filled <- false
	case e.take(r, now):
		if r.ctx == nil || r.ctx.Err() != nil {
			r.ctx, r.cancel = context.WithCancelCause(e.life)
		}
		r.active, r.looks, r.from, r.to = true, 0, 0, len(r.slots)
		r.cursor.Store(0)
		e.wake()
		r.filled <- true
	default:
		e.pool.idle = append(e.pool.idle, r)
	}
}

// perform handles a run and settles its claims. It leaves r.settling held.
func (e *engine) perform(r *run) {
	began := time.Since(epoch)
	e.typed.process(r)
	if r.keeper != nil {
		r.keeper.Stop()
		r.keeper = nil
	}
	started := r.cut()
	r.took = time.Since(epoch) - began - r.waited
	r.settling.Lock()
	r.marked = e.settleClaims(r, started, started)
}

// handIn has a performed run settled, and its worker given the next. Of the workers
// that find the lock busy, only the first waits for it, and acts for all. Were
// hundreds to wait, it would pass among them no faster than they are scheduled.
func (e *engine) handIn(r *run) {
	var next *run
	switch {
	case e.lockSoon():
		next, r.earlier = r, nil
	case e.pool.enlist(r):
		e.mu.Lock()
		next = e.pool.ended.Swap(nil)
	default:
		return
	}
	defer e.unlock()
	for now := time.Now(); next != nil; {
		r, next = next, next.earlier
		started, _ := r.progress()
		e.settle(r, started, started, r.marked, now)
		e.conclude(r)
		r.active, e.pool.held = false, e.pool.held-r.size
		r.settling.Unlock()
		r.clear()
		e.assign(r, now)
	}
}

// lockSoon takes the lock if that needs no more than giving way to other goroutines,
// which is cheaper than being put to sleep and woken.
func (e *engine) lockSoon() bool {
	for range 2 {
		if e.mu.TryLock() {
			return true
		}
		runtime.Gosched()
	}
	return false
}

// enlist adds a run to those that have ended, and reports whether it is the first.
func (p *pool) enlist(r *run) (first bool) {
	for {
		earlier := p.ended.Load()
		if r.earlier = earlier; p.ended.CompareAndSwap(earlier, r) {
			return earlier == nil
		}
	}
}

// cutAll lets no more records start in the runs that are under way. Locked.
func (e *engine) cutAll() {
	for _, r := range e.pool.runs {
		if r.active {
			r.cut()
		}
	}
}

// interrupt cuts the runs that hold a matching record. If why is not nil, it
// also cancels those that are handling one, or have yet to start. Locked.
func (e *engine) interrupt(matches func(record) bool, why error) {
	holds := func(slots []slot) bool {
		for i := range slots {
			if matches(slots[i].record) {
				return true
			}
		}
		return false
	}
	for _, r := range e.pool.runs {
		if !r.active || !holds(r.slots) {
			continue
		}
		switch started := r.cut(); {
		case started == 0:
			r.cancel(context.Canceled)
		case why != nil && holds(e.running(r, started)):
			r.cancel(why)
		}
	}
}

// running is the slots that a run's handler has now.
func (e *engine) running(r *run, started int) []slot {
	if e.batch != nil {
		return r.slots[:started]
	}
	return r.slots[max(started-1, 0):started]
}

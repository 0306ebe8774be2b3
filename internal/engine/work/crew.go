package work

import (
	"context"
	"iter"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/engine/flow"
)

// crew is the workers. They start as they are needed: whoever finds the flow ready
// wakes one, and each that finds work wakes the next. Those that stay idle end. The pool's lock guards it.
type crew struct {
	pool        *Pool
	life        context.Context
	licence     licence
	newExecutor func() Executor
	hands       *hands // nil without a store

	runs, free []*Run
	idle       []*worker // the last is woken first
	unused     int       // the first so many idle workers have had nothing to do since the last shed
	waking     bool      // a worker is on its way to look for work
	dismissed  bool
	goroutines sync.WaitGroup

	// While a small convoy is being claimed, the next gathers behind it, but only until gatherUntil.
	gatherer    *worker
	gatherUntil time.Time

	ended atomic.Pointer[worker] // a list of those whose runs wait to be settled; it needs no lock
}

// worker takes one run at a time and handles it. With a store, it takes a convoy of them: see convoy.go.
type worker struct {
	executor Executor
	convoy   []*Run // nil in the places of those that have ended
	// filled gets one value each time that the worker waits: true if it has
	// runs again, and false if it is to look for itself.
	filled chan bool

	earlier  *worker // in the list of those that have ended
	claiming bool
	retired  bool // set while it is idle, before the value that ends its wait
	mailbox  mailbox
}

func (c *crew) active() iter.Seq[*Run] {
	return func(yield func(*Run) bool) {
		for _, r := range c.runs {
			if r.worker != nil && !yield(r) {
				return
			}
		}
	}
}

func (c *crew) mayStart(now time.Time) bool {
	if c.gatherer != nil && now.Before(c.gatherUntil) {
		c.pool.setAlarm(c.gatherUntil)
		return false
	}
	return c.newExecutor != nil && !c.dismissed && !c.licence.stopping()
}

// wake has a worker look at the flow, if that is ready.
func (c *crew) wake(now time.Time) {
	if c.waking || !c.pool.flow.Ready(now) || !c.mayStart(now) {
		return
	}
	c.waking = true
	if last := len(c.idle) - 1; last >= 0 {
		c.idle[last].filled <- false
		c.idle, c.unused = c.idle[:last], min(c.unused, last)
		return
	}
	w := &worker{executor: c.newExecutor(), filled: make(chan bool, 1), mailbox: mailbox{signal: make(Signal, 1)}}
	c.goroutines.Go(func() { c.work(w) })
}

func (c *crew) dismiss() {
	c.dismissed = true
	for _, w := range c.idle {
		w.filled <- false
	}
	c.idle, c.unused = nil, 0
	c.hands.dismiss()
}

func (c *crew) shed() {
	for _, r := range c.free {
		r.Shed()
	}
	for _, w := range c.idle[:c.unused] {
		w.retired = true
		w.filled <- false
	}
	c.idle = slices.Delete(c.idle, 0, c.unused)
	c.unused = len(c.idle)
	c.hands.shed()
	for _, w := range c.idle {
		w.convoy = nil
		w.mailbox.shed()
	}
}

func (c *crew) work(w *worker) {
	for dismissed := false; !dismissed && !w.retired; {
		c.pool.Do(func(_ *flow.Flow, now time.Time) {
			c.waking, dismissed = false, c.dismissed
			c.assign(w, now)
		})
		for <-w.filled {
			if c.hands != nil {
				c.lead(w)
				continue
			}
			r := w.convoy[0]
			r.call(func(r *Run) {
				w.executor.Decode(r)
				w.executor.Handle(r)
			})
			r.Cut()
			c.handIn(w)
		}
	}
}

// assign gives a worker runs and sets it going, or else makes it idle.
func (c *crew) assign(w *worker, now time.Time) {
	w.convoy = w.convoy[:0]
	records := 0
	for more := c.mayStart(now); more && c.take(w, now); {
		records += len(w.convoy[len(w.convoy)-1].Slots)
		more = c.hands != nil && !c.pool.batch && records < convoyRecords
	}
	switch {
	case records > 0:
		if w.claiming = c.hands != nil; w.claiming && !c.pool.batch && records < convoyRecords {
			c.gatherer, c.gatherUntil = w, now.Add(gatherTime)
		}
		w.filled <- true
	case c.dismissed:
		w.filled <- false
	default:
		c.idle = append(c.idle, w)
	}
}

// take adds a run to a worker's, if the flow has one.
func (c *crew) take(w *worker, now time.Time) bool {
	if len(c.free) == 0 {
		r := &Run{licence: &c.licence}
		c.runs, c.free = append(c.runs, r), append(c.free, r)
	}
	r := c.free[len(c.free)-1]
	if !c.pool.flow.Take(&r.Run, now) {
		return false
	}
	c.free = c.free[:len(c.free)-1]
	if r.Context == nil || r.Context.Err() != nil {
		r.Context, r.cancel = context.WithCancelCause(c.life)
	}
	r.worker, r.Place, r.letter, r.looks, r.Worked = w, len(w.convoy), letter{}, 0, 0
	r.cursor.Store(0)
	w.convoy = append(w.convoy, r)
	if len(r.Slots) > 1 && !c.pool.batch {
		c.pool.watchSoon(now)
	}
	return true
}

// settle tells the flow of a run's news.
func (c *crew) settle(news News, marked bool, now time.Time) {
	r := news.Run
	c.pool.flow.Settle(&r.Run, news.Open, marked, now)
	if news.Ended {
		c.pool.flow.End(&r.Run)
		r.worker.convoy[r.Place], r.worker, c.free = nil, nil, append(c.free, r)
	}
}

// handIn has a performed run settled, and its worker given the next. Of the workers
// that find the lock busy, only the first waits for it, and acts for all. Were
// hundreds to wait, it would pass among them no faster than they are scheduled.
func (c *crew) handIn(w *worker) {
	p := c.pool
	var next *worker
	switch {
	case c.lockSoon():
		next, w.earlier = w, nil
	case c.enlist(w):
		p.mu.Lock()
		next = c.ended.Swap(nil)
	default:
		return
	}
	now := time.Now()
	defer p.unlock(now)
	for next != nil {
		w, next = next, next.earlier
		c.settle(News{w.convoy[0], w.convoy[0].open(true), true}, true, now)
		c.assign(w, now)
	}
}

// lockSoon takes the lock if that needs no more than giving way to other goroutines,
// which is cheaper than being put to sleep and woken.
func (c *crew) lockSoon() bool {
	for range 2 {
		if c.pool.mu.TryLock() {
			return true
		}
		runtime.Gosched()
	}
	return false
}

// enlist adds a worker to those whose runs have ended, and reports whether it is the first.
func (c *crew) enlist(w *worker) (first bool) {
	for {
		earlier := c.ended.Load()
		w.earlier = earlier
		if c.ended.CompareAndSwap(earlier, w) {
			return earlier == nil
		}
	}
}

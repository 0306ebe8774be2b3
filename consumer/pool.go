package consumer

import (
	"context"
	"time"
)

// pool is the workers. They start as they are needed, and take their own work:
// whoever makes a lane ready wakes one, and each that finds work wakes the next.
type pool struct {
	runs   []*run // one for each worker
	idle   []*run
	waking bool // a worker is on its way to look for work
}

// wake has a worker look at the ready lanes, if there are any. Locked.
func (e *engine) wake() {
	p := &e.pool
	if p.waking || e.phase == stopped || !e.lanes.Ready() {
		return
	}
	if last := len(p.idle) - 1; last >= 0 {
		p.idle[last].wakeUp.send()
		p.idle, p.waking = p.idle[:last], true
	} else if len(p.runs) < e.workers {
		r := &run{wakeUp: make(signal, 1)}
		p.runs, p.waking = append(p.runs, r), true
		e.owned.Go(func() { e.work(r) })
	}
}

func (e *engine) work(r *run) {
	e.mu.Lock()
	e.pool.waking = false
	for now := time.Now(); e.phase != stopped; {
		if !e.take(r, now) {
			e.pool.idle = append(e.pool.idle, r)
			e.unlock()
			<-r.wakeUp
			e.mu.Lock()
			e.pool.waking, now = false, time.Now()
			continue
		}
		if r.ctx == nil || r.ctx.Err() != nil {
			r.ctx, r.cancel = context.WithCancelCause(e.life)
		}
		r.active, r.looks, r.from, r.to = true, 0, 0, len(r.slots)
		r.cursor.Store(0)
		e.wake()
		e.unlock()

		e.typed.process(r)

		if r.keeper != nil {
			r.keeper.Stop()
			r.keeper = nil
		}
		started := r.cut()
		now = time.Now()
		took := now.Sub(r.began) - r.waited
		r.settling.Lock()
		marked := e.settleClaims(r, started, started)
		if e.store != nil {
			now = time.Now()
		}
		e.mu.Lock()
		e.settle(r, started, started, marked, now)
		e.conclude(r, took)
		r.active = false
		r.settling.Unlock()
		r.clear()
	}
	e.unlock()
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

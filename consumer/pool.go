package consumer

import (
	"context"
	"errors"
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

// While there are runs of several single calls, they are looked at every
// watchEvery. What a long one has finished is marked, and a very long one is cut.
const (
	watchEvery  = 5 * time.Millisecond
	settleAfter = 2 // looks
	cutAfter    = 8
)

// watchSoon makes sure that the runs will be looked at. Locked.
func (e *engine) watchSoon(now time.Time) {
	if e.watchAt.IsZero() {
		e.watchAt = now.Add(watchEvery)
	}
	e.setAlarm(e.watchAt)
}

// watch looks at the runs, and reports whether any needs another look. Locked.
func (e *engine) watch() (again bool) {
	for _, r := range e.pool.runs {
		if !r.active || len(r.slots) == 1 {
			continue
		}
		if started, _ := r.progress(); started > 0 {
			r.looks++
		}
		if r.looks >= cutAfter {
			r.cut()
		}
		if _, cut := r.progress(); r.looks < settleAfter || !cut && e.store == nil || !r.settling.TryLock() {
			again = true
			continue
		}
		started, cut := r.progress()
		from, to := started-1, len(r.slots)
		if cut {
			to = started
		}
		again = again || !cut
		if from == r.from && to == r.to {
			r.settling.Unlock()
			continue
		}
		e.owned.Go(func() {
			defer r.settling.Unlock()
			marked := e.settleClaims(r, from, to)
			e.mu.Lock()
			defer e.unlock()
			e.settle(r, from, to, marked, time.Now())
			e.wake()
		})
	}
	return again
}

// setAlarm has ring called no later than the given time. Locked.
func (e *engine) setAlarm(at time.Time) {
	if !e.alarmAt.IsZero() && !at.Before(e.alarmAt) {
		return
	}
	if e.alarmAt = at; e.alarm == nil {
		e.alarm = time.AfterFunc(time.Until(at), e.ring)
	} else {
		e.alarm.Reset(time.Until(at))
	}
}

var errUnproven = errors.New("consumer: no commit was accepted for a session timeout, so the partition may have moved")

func (e *engine) ring() {
	e.mu.Lock()
	defer e.unlock()
	if e.phase == stopped {
		return
	}
	now := time.Now()
	e.alarmAt = time.Time{}
	if next := e.lanes.Advance(now); !next.IsZero() {
		e.setAlarm(next)
	}
	if until := e.memberUntil.get(); now.Before(until) {
		e.setAlarm(until)
	} else {
		e.interrupt(func(record) bool { return true }, errUnproven)
	}
	again := !e.watchAt.IsZero()
	if again && !now.Before(e.watchAt) {
		e.watchAt, again = time.Time{}, e.watch()
	}
	if again {
		e.watchSoon(now)
	}
	e.wake()
}

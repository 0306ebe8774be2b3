package consumer

import (
	"errors"
	"time"
)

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

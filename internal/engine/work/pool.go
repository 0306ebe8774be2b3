// Package work puts a flow under a lock, gives it the time, carries out its effects, and
// runs its workers. It knows nothing of Kafka, stores or messages: an [Executor] does.
//
// The lock is taken once for a run or a chunk. It is never held across I/O, the
// user's code or the logger. The locks of the hands and of a worker's mailbox come after it.
package work

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/engine/flow"
)

// Executor performs runs for one worker.
type Executor interface {
	// Decode makes the run's messages.
	Decode(r *Run)
	// Handle gives the slots their outcomes, as far as [Run.Start] lets it. With a store,
	// it is called for the runs of a convoy from many goroutines at once.
	Handle(r *Run)

	// The rest are called only with a store.

	// Claim asks for the ids of a convoy of decoded runs, and reports whether they may be handled.
	// It calls lost if their leases end too soon.
	Claim(convoy []*Run, lost func(error)) bool
	// Settle marks the ids of the slots before each open span, and releases those
	// after it. It reports whether the marks were made.
	Settle(news []News) (marked bool)
	// Finish follows the convoy's last Settle.
	Finish()
}

// News is how far a run has come.
type News struct {
	Run   *Run
	Open  flow.Span
	Ended bool
}

// Signal wakes a goroutine. Sends that it has not yet seen count as one.
type Signal chan struct{}

// Send never waits.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Pool is a flow and its workers.
type Pool struct {
	// These are sent for the [flow.Effects] of the same names.
	Commit, Route, Fetch, Park Signal

	log   *slog.Logger
	batch bool // a run's slots start and end together

	mu      sync.Mutex
	flow    *flow.Flow
	crew    crew
	alarm   *time.Timer
	alarmAt time.Time // zero while the alarm is not set
	watchAt time.Time // when the long runs are next looked at, or zero
}

// New returns a pool that starts no run before Open.
func New(cfg flow.Config, log *slog.Logger) *Pool {
	p := &Pool{Commit: make(Signal, 1), Route: make(Signal, 1), Fetch: make(Signal, 1), Park: make(Signal, 1), log: log, batch: cfg.Batch != nil || cfg.Whole, flow: flow.New(cfg)}
	p.crew.pool = p
	if cfg.Dedup {
		p.crew.hands = newHands(cfg.Concurrency, &p.crew.goroutines)
	}
	return p
}

// Open lets workers start. Handlers' contexts come from life. Once stop has ended,
// no call starts but those that a drain asks for.
func (p *Pool) Open(life, stop context.Context, newExecutor func() Executor) {
	p.Do(func(*flow.Flow, time.Time) {
		p.crew.life, p.crew.licence.stop, p.crew.newExecutor = life, stop, newExecutor
	})
}

// Close has the workers end, and returns a function that waits for them.
func (p *Pool) Close() (wait func()) {
	p.Do(func(*flow.Flow, time.Time) {
		p.crew.dismiss()
		if p.alarm != nil {
			p.alarm.Stop()
		}
	})
	return p.crew.goroutines.Wait
}

// Shed frees the memory of the runs and workers that are not in use, and ends the goroutines that have not been
// since its last call. Otherwise the pool would keep the most that it has ever needed, and grow with every burst.
func (p *Pool) Shed() {
	p.Do(func(*flow.Flow, time.Time) { p.crew.shed() })
}

// Do tells the flow of an event, or asks it something.
func (p *Pool) Do(event func(f *flow.Flow, now time.Time)) {
	p.mu.Lock()
	now := time.Now()
	defer p.unlock(now)
	event(p.flow, now)
}

var errUnproven = errors.New("the group has not been heard from for its session timeout, so the partition may have moved")

// unlock carries out the flow's effects, those that call the user's code after releasing the lock.
func (p *Pool) unlock(now time.Time) {
	p.crew.wake(now)
	p.crew.hands.allow(p.flow.Throttle.Calls())
	e := *p.flow.Effects
	*p.flow.Effects = flow.Effects{}
	p.crew.licence.until.Store(int64(p.flow.Gate.Proven().Sub(epoch)))
	switch {
	case e.Cancel:
		p.interrupt(func(flow.Record) bool { return true }, errUnproven)
	case e.Cut:
		for r := range p.crew.active() {
			r.Cut()
		}
		p.crew.hands.dropCut()
	}
	p.setAlarm(e.WakeAt)
	p.mu.Unlock()

	if e.Commit {
		p.Commit.Send()
	}
	if e.Route {
		p.Route.Send()
	}
	if e.Fetch {
		p.Fetch.Send()
	}
	if e.Park {
		p.Park.Send()
	}
	for _, line := range e.Log {
		if handler := p.log.Handler(); handler.Enabled(context.Background(), line.Level) {
			line.Time = now
			_ = handler.Handle(context.Background(), line) // as slog.Logger does
		}
	}
	for _, d := range e.Discarded {
		d.Output.Discard(d.Why)
	}
}

// setAlarm has ring called no later than the given time, unless that is zero.
func (p *Pool) setAlarm(at time.Time) {
	if at.IsZero() || p.crew.dismissed || !p.alarmAt.IsZero() && !at.Before(p.alarmAt) {
		return
	}
	p.alarmAt = at
	if p.alarm == nil {
		p.alarm = time.AfterFunc(time.Until(at), func() { p.Do(p.ring) })
	} else {
		p.alarm.Reset(time.Until(at))
	}
}

func (p *Pool) ring(f *flow.Flow, now time.Time) {
	p.alarmAt = time.Time{}
	f.Advance(now)
	if !p.watchAt.IsZero() && !now.Before(p.watchAt) && !p.crew.dismissed {
		p.watchAt = time.Time{}
		if p.watch(now) {
			p.watchSoon(now)
		}
	}
	p.setAlarm(p.watchAt)
}

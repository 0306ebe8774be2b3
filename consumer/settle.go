package consumer

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/guard"
	"github.com/sluice/sluice/internal/logs"
	"github.com/sluice/sluice/internal/schedule"
)

// trouble is the history of an unfinished record that has failed or had to wait.
type trouble struct {
	offset   int64
	attempts int
	err      error
	wait     Wait
	split    int   // if not zero, the largest batch that it may be in
	busy     int   // answers in a row that its id is held
	broken   error // from the filter or the order key, which are not asked again
}

// troubleOf returns a record's history, starting one if need be. Locked.
func (e *engine) troubleOf(r record) *trouble {
	troubles := r.chunk.partition.troubles
	if troubles[r.seq()] == nil {
		troubles[r.seq()] = &trouble{offset: r.offset()}
	}
	return troubles[r.seq()]
}

// settle acts on the outcomes of a run's slots before from, treats those from to
// on as not tried, and returns the lanes that have no slot in between. Locked.
func (e *engine) settle(r *run, from, to int, marked bool, now time.Time) {
	var together *jointFailure
	for i := range r.segments {
		seg := &r.segments[i]
		if seg.lane == nil {
			continue
		}
		for j, end := max(seg.start, r.from), min(seg.end, from); j < end && marked && !seg.partition.dropped; j++ {
			switch s := &r.slots[j]; {
			case s.outcome == failedTogether:
				if together == nil {
					together = e.failTogether(r, s, now)
				}
				together.apply(e.troubleOf(s.record), seg)
			case seg.blocked:
			case s.outcome.passes():
				n := e.pass(r.slots[j:end])
				j, seg.passed = j+n-1, seg.passed+n
			default:
				e.block(r, seg, s, now)
			}
		}
		if from < to && seg.start < to && from < seg.end {
			continue
		}
		if seg.routed != nil {
			seg.routed.lane, seg.routed.passed = seg.lane, seg.passed
			e.route(seg.routed)
		} else {
			e.giveBack(seg.lane, seg.passed, seg.wake)
		}
		seg.lane = nil
		seg.partition.taken--
	}
	r.from, r.to = from, to
}

// conclude learns from a run that is wholly settled. Locked.
func (e *engine) conclude(r *run) {
	reached := 0
	for i := range r.segments {
		if reached += r.segments[i].passed; r.segments[i].blocked {
			reached++
		}
	}
	e.pace.observe(len(r.slots), reached, r.took)
	if !r.probe {
		return
	}
	switch outcome := r.slots[0].outcome; {
	case reached > 0 && (outcome == handled || outcome == failed):
		e.endOutage()
	case reached == 0 || outcome != stalled:
		e.outage.ProbeAgain()
	}
}

// endOutage lets all lanes go on. Locked.
func (e *engine) endOutage() {
	if e.outage.End() {
		e.note(slog.LevelInfo, "dependency_recovered")
	}
}

// pass deals with the first slot, which lets its lane go on, and with any like it
// that follow. It returns how many that was. Locked.
func (e *engine) pass(slots []slot) int {
	s, n := &slots[0], 1
	p := s.chunk.partition
	switch s.outcome {
	case rejected:
		t := e.troubleOf(s.record)
		t.attempts, t.err = t.attempts+1, s.err
		e.counts.Failed++
		e.route(&routing{record: s.record, trouble: t})
		return n
	case handled:
		for n < len(slots) && slots[n].outcome == handled && slots[n].record == (record{s.chunk, s.index + n}) {
			n++
		}
		e.counts.Handled += int64(n)
		e.streak.End()
		p.doubt = 0
	case duplicate:
		e.counts.Duplicates++
		if p.doubt--; p.doubt == 0 {
			e.note(slog.LevelWarn, "resuming_at_duplicates", logs.At(s.position()),
				slog.String("hint", "expected after a crash; to handle records again after a reset, raise Dedup.Generation"))
		}
	}
	e.finish(s.record, n)
	return n
}

// finish lets n consecutive records be committed. Locked.
func (e *engine) finish(first record, n int) {
	c := first.chunk
	p := c.partition
	p.tracker.Finish(c.block, first.index, n)
	for r := first; r.index < first.index+n && len(p.troubles)+len(p.skips) > 0; r.index++ {
		delete(p.troubles, r.seq())
		delete(p.skips, r.offset())
	}
	if c.unfinished -= n; c.unfinished == 0 {
		e.budget.charge(p, -c.size)
		e.released()
	}
}

// claimPause spaces out the claims of an id that someone else holds.
var claimPause = backoff.Policy{Min: 2 * time.Millisecond, Max: 500 * time.Millisecond}

// block deals with the record at which a lane stops. Locked.
func (e *engine) block(r *run, seg *segment, s *slot, now time.Time) {
	seg.blocked = true
	if s.outcome == pending {
		return
	}
	t := e.troubleOf(s.record)
	switch s.outcome {
	case busy:
		t.busy++
		t.wait, seg.wake = WaitClaim, now.Add(claimPause.Delay(t.busy))
	case stalled:
		if e.outage.Fail(now, s.err, r.probe) {
			e.note(slog.LevelError, "dependency_unavailable", logs.At(s.position()), cause(s.err))
			e.cutAll()
		}
		// Another lane probes first, in case it is only this record that cannot go on.
		t.err, t.wait, seg.wake = s.err, WaitDependency, e.outage.ProbeAt().Add(e.backoff.Min)
	case failed:
		e.retryOrRoute(r, seg, s, t, now)
	}
	if seg.partition.skips[s.offset()] {
		seg.wake = time.Time{}
	}
}

// retryOrRoute decides what becomes of a record that has failed. Locked.
func (e *engine) retryOrRoute(r *run, seg *segment, s *slot, t *trouble, now time.Time) {
	t.attempts, t.err, t.busy = t.attempts+1, s.err, 0
	e.counts.Failed++
	verdict, again := e.backoff.Decide(backoff.Failure{
		Began: r.began, Ended: now, Attempts: t.attempts, Allowed: e.attempts,
		Permanent: sluice.IsPermanent(s.err), Routable: e.router != nil,
	}, &e.streak)
	if verdict == backoff.GiveUp {
		seg.routed = &routing{record: s.record, trouble: t}
		return // the router's log line has the cause
	}
	level := slog.LevelWarn
	if t.wait, seg.wake = WaitBackoff, again; verdict == backoff.Block {
		t.wait, level = WaitOperator, slog.LevelError
	}
	e.note(level, string(verdict), logs.At(s.position()), slog.Int("attempts", t.attempts), cause(s.err), guard.Stack(s.err))
}

// jointFailure is what becomes of all the records of a batch that failed without
// naming any. They wake together, so that they are tried together.
type jointFailure struct {
	err   error
	split int
	wake  time.Time
}

// failTogether decides whether such a batch is retried or halved. Locked.
func (e *engine) failTogether(r *run, first *slot, now time.Time) *jointFailure {
	size, attempts := 0, 0
	for i := range r.slots {
		if s := &r.slots[i]; s.outcome == failedTogether {
			size, attempts = size+1, max(attempts, int(s.attempts)+1)
		}
	}
	e.counts.Failed += int64(size)
	e.note(slog.LevelWarn, "batch_failed", logs.At(first.position()), slog.Int("records", size), slog.Int("attempts", attempts), cause(first.err), guard.Stack(first.err))
	if attempts < e.attempts && !sluice.IsPermanent(first.err) {
		return &jointFailure{err: first.err, wake: now.Add(e.backoff.Delay(attempts))}
	}
	return &jointFailure{err: first.err, split: (size + 1) / 2}
}

func (f *jointFailure) apply(t *trouble, seg *segment) {
	t.attempts, t.err, t.wait = t.attempts+1, f.err, WaitBackoff
	if f.split > 0 {
		t.split = f.split
	}
	if !seg.blocked {
		seg.blocked, seg.wake = true, f.wake
	}
}

// skip finishes the head of a taken lane without handling it. Locked.
func (e *engine) skip(r record, lane *schedule.Lane[*chunk]) {
	t := e.troubleOf(r)
	e.counts.Skipped++
	e.note(slog.LevelWarn, "record_skipped", logs.At(r.position()), slog.Int("attempts", t.attempts), cause(t.err))
	if e.router == nil {
		e.finish(r, 1)
		e.giveBack(lane, 1, time.Time{})
		return
	}
	if t.err == nil {
		t.err = sluice.Permanent(ErrSkipped)
	} else {
		t.err = sluice.Permanent(fmt.Errorf("%w, after: %w", ErrSkipped, t.err))
	}
	e.route(&routing{record: r, trouble: t, lane: lane})
}

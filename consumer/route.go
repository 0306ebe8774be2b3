package consumer

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/guard"
	"github.com/sluice/sluice/internal/logs"
	"github.com/sluice/sluice/internal/schedule"
)

// routing is a record on its way to the Router. It stays unfinished until the
// write is acknowledged.
type routing struct {
	record
	trouble *trouble

	// A record that the handler has seen keeps its lane until then, or a crash
	// could have it handled after its successors. One that could not be decoded
	// has none, so that a stream of those is written in bulk.
	lane   *schedule.Lane[*chunk]
	passed int // records before it that are still to be dropped from the lane

	finished bool
	err      error // of the last write
	failures int
	retryAt  time.Time
}

const (
	// A write cannot be called back, so giving up on it soon would only add copies.
	routeTimeout = 10 * time.Minute
	routeSlow    = 3 * time.Second // after which it is reported, and no drain waits for it
	maxRouting   = 8192            // no run starts while this many wait, since each holds memory
)

// route queues a record for the router goroutine. Locked.
func (e *engine) route(r *routing) {
	if r.chunk.partition.dropped {
		return
	}
	r.trouble.wait = WaitRouter
	e.routing = append(e.routing, r)
	e.routeSoon.send()
}

func (e *engine) routeUntil(ctx context.Context) {
	for ctx.Err() == nil {
		due, failures, wait := e.dueRoutings()
		if len(due) > 0 {
			e.routed(due, e.callRouter(ctx, failures))
			continue
		}
		select {
		case <-e.routeSoon:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// dueRoutings returns what is to be written now, or how long to wait.
func (e *engine) dueRoutings() (due []*routing, failures []Failure, wait time.Duration) {
	e.mu.Lock()
	defer e.unlock()
	now := time.Now()
	wait = time.Hour
	for _, r := range e.routing {
		if len(due) == runRecords {
			break
		}
		if r.retryAt.After(now) {
			wait = min(wait, r.retryAt.Sub(now))
			continue
		}
		trail := r.trail()
		f := Failure{Origin: trail.Origin, Group: e.group, Attempts: trail.Attempts + r.trouble.attempts, Replayed: trail.Replayed, Cause: r.trouble.err}
		f.Record = r.raw()
		due, failures = append(due, r), append(failures, f)
	}
	return due, failures, wait
}

func (e *engine) callRouter(ctx context.Context, failures []Failure) []Routed {
	ctx, cancel := context.WithTimeout(ctx, routeTimeout)
	defer cancel()
	reported := make(chan struct{})
	slow := time.AfterFunc(routeSlow, func() {
		defer close(reported)
		e.setFault(&e.faults.router, "router", fmt.Errorf("routing %s has had no answer for over %v", failures[0].Record.Position, routeSlow))
	})
	defer func() {
		if !slow.Stop() {
			<-reported
			e.setFault(&e.faults.router, "router", nil)
		}
	}()
	results, err := func() (_ []Routed, err error) {
		defer guard.Recover(&err)
		return e.router.Route(ctx, failures), nil
	}()
	if err == nil && len(results) != len(failures) {
		err = fmt.Errorf("the Router gave %d results for %d failures", len(results), len(failures))
	}
	if err != nil {
		return slices.Repeat([]Routed{{Err: err}}, len(failures))
	}
	return results
}

// routed finishes the records that were written, and has the others tried again.
func (e *engine) routed(due []*routing, results []Routed) {
	e.mu.Lock()
	defer e.unlock()
	now, reported := time.Now(), false
	for i, r := range due {
		if r.chunk.partition.dropped {
			continue
		}
		if r.err = results[i].Err; sluice.IsPermanent(r.err) && r.chunk.partition.skips[r.offset()] {
			e.note(slog.LevelError, "skipped_record_not_routed", logs.At(r.position()), cause(r.err))
			e.finishRouting(r)
			continue
		}
		if r.err != nil {
			r.failures++
			if r.retryAt = now.Add(e.backoff.Delay(r.failures)); sluice.IsPermanent(r.err) {
				r.retryAt = now.Add(e.backoff.Max)
			}
			if !reported { // one line for each call is loud enough
				e.note(slog.LevelError, "routing_failed", logs.At(r.position()), cause(r.err))
			}
			reported = true
			continue
		}
		event, count := "rescheduled", &e.counts.Rescheduled
		if results[i].Topic == e.routes.DeadLetters {
			event, count = "dead_lettered", &e.counts.DeadLettered
		}
		*count++
		e.note(slog.LevelWarn, event, logs.At(r.position()), slog.String("to", results[i].Topic),
			slog.Int("attempts", r.trouble.attempts), cause(r.trouble.err), guard.Stack(r.trouble.err))
		e.finishRouting(r)
	}
	e.routing = slices.DeleteFunc(e.routing, func(r *routing) bool { return r.finished })
	e.wake()
}

// finishRouting finishes a record and lets its lane go on. Locked.
func (e *engine) finishRouting(r *routing) {
	r.finished = true
	e.finish(r.record, 1)
	if r.lane != nil {
		e.giveBack(r.lane, r.passed+1, time.Time{})
	}
}

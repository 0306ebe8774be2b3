package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/logs"
	"github.com/sluice/sluice/internal/track"
)

// What follows the drain timeout. With leaving the group, these add up to less than the
// 8 seconds that Config.DrainTimeout promises.
const (
	cancelGrace = 2 * time.Second // for cancelled handlers to return
	commitGrace = 3 * time.Second
)

var errDrained = errors.New("consumer: the partition is being given up")

// handOver drains partitions, commits their progress and forgets them. Its
// error says what the next owner may have to repeat.
func (e *engine) handOver(parts []*partition, patience, grace time.Duration) error {
	if len(parts) == 0 {
		return nil
	}
	defer e.drop(parts)
	ctx, cancel := context.WithTimeout(e.life, patience+grace+commitGrace)
	defer cancel()
	var errs []error
	if stuck := e.drainPartitions(parts, patience, grace); len(stuck) > 0 {
		errs = append(errs, fmt.Errorf("work on %s did not end when cancelled", list(stuck)))
	}

	var err error
	for len(e.uncommitted(parts)) > 0 && ctx.Err() == nil {
		if err = e.commit(ctx); err != nil {
			_ = backoff.Sleep(ctx, commitPause) // the loop sees ctx end
		}
	}
	if behind := e.uncommitted(parts); len(behind) > 0 {
		errs = append(errs, fmt.Errorf("the last commit failed, so records will come again from %s: %w", list(behind), cmp.Or(err, ctx.Err())))
	}
	return errors.Join(errs...)
}

// uncommitted is where those of the partitions that have progress to commit would resume.
func (e *engine) uncommitted(parts []*partition) (behind []sluice.Position) {
	e.mu.Lock()
	defer e.unlock()
	for _, p := range parts {
		if c := e.progress(p); !p.dropped && c.Offset >= 0 && c != p.committed {
			behind = append(behind, p.at(max(p.committed.Offset, 0)))
		}
	}
	return behind
}

func list(positions []sluice.Position) string {
	const most = 10
	if len(positions) > most {
		return fmt.Sprintf("%v and %d more", positions[:most], len(positions)-most)
	}
	return fmt.Sprint(positions)
}

// drainPartitions lets the partitions' running work end, cancelling it once
// patience runs out. It returns the records whose work outlasted the grace too.
func (e *engine) drainPartitions(parts []*partition, patience, grace time.Duration) (stuck []sluice.Position) {
	draining := make(map[*partition]bool, len(parts))
	for _, p := range parts {
		draining[p] = true
	}
	ours := func(r record) bool { return draining[r.chunk.partition] }
	for began, cancelled := time.Now(), false; ; time.Sleep(2 * time.Millisecond) {
		e.mu.Lock()
		waited := time.Since(began)
		idle := e.windDown(parts, ours, waited < patience/2)
		switch {
		case idle:
		case waited >= patience+grace:
			stuck, idle = e.underWay(ours), true
		case waited >= patience && !cancelled:
			cancelled = true
			e.interrupt(ours, errDrained)
			if positions := e.underWay(ours); len(positions) > 0 {
				e.note(slog.LevelWarn, "handlers_cancelled", slog.String("records", list(positions)))
			}
		}
		e.unlock()
		if idle {
			return stuck
		}
	}
}

// windDown holds back the partitions' records, and reports whether all their
// work has ended. Locked.
//
// If a partition's finished offsets are too scattered for a commit's metadata,
// and there is time to catch up, the records in the gaps still run.
func (e *engine) windDown(parts []*partition, ours func(record) bool, catchUp bool) (idle bool) {
	idle, lowered := true, false
	for _, p := range parts {
		if p.dropped {
			continue
		}
		horizon := int64(0)
		if catchUp && p.queue.Oldest() < p.reached && e.scattered(p) {
			horizon = p.reached
		}
		lowered = lowered || horizon < p.queue.Horizon()
		p.draining, e.short = true, shortBatch{}
		e.lanes.SetHorizon(p.queue, horizon)
		idle = idle && p.taken == 0 && (e.paused || !p.queue.Ready())
	}
	if lowered {
		e.interrupt(ours, nil)
	}
	e.wake()
	routing := e.faults.router == nil && slices.ContainsFunc(e.routing, func(r *routing) bool { return ours(r.record) && r.failures == 0 })
	return idle && !routing
}

// scattered reports whether a partition's finished offsets overflow a commit's metadata. Locked.
func (e *engine) scattered(p *partition) bool {
	_, whole := p.tracker.Metadata(p.log, e.metadataLimit)
	return !whole
}

// underWay lists the matching records that a handler, the store or the Router has. Locked.
func (e *engine) underWay(matches func(record) bool) (positions []sluice.Position) {
	for _, r := range e.pool.runs {
		if !r.active {
			continue
		}
		started, _ := r.progress()
		slots := e.running(r, max(started, 1))
		for i := range slots {
			if matches(slots[i].record) {
				positions = append(positions, slots[i].position())
			}
		}
	}
	for _, r := range e.routing {
		if matches(r.record) && r.failures == 0 {
			positions = append(positions, r.position())
		}
	}
	return positions
}

// drop forgets partitions. When it returns, no commit of theirs is in flight,
// so none can be sent under a later generation.
func (e *engine) drop(parts []*partition) {
	e.mu.Lock()
	for _, p := range parts {
		if !p.dropped {
			if e.store == nil && e.scattered(p) {
				e.note(slog.LevelWarn, "finished_records_will_repeat", logs.At(p.at(p.tracker.Commit().Offset)))
			}
			p.dropped = true
			delete(e.partitions, p.topicPartition)
			e.lanes.Drop(p.queue)
			p.tracker, p.troubles = track.New[*chunk](track.Unknown), nil // a handler that never returns keeps p alive
		}
	}
	e.routing = slices.DeleteFunc(e.routing, func(r *routing) bool { return r.chunk.partition.dropped })
	e.budget.divide(e.partitions)
	e.released()
	e.wake()
	e.unlock()

	for wait := 200 * time.Millisecond; ; wait = 10 * time.Millisecond {
		select {
		case e.commitTurn <- struct{}{}:
			<-e.commitTurn
			return
		case <-time.After(wait):
			e.mu.Lock()
			e.abortCommit()
			e.unlock()
		}
	}
}

package consumer

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/guard"
	"github.com/sluice/sluice/internal/logs"
)

// handleEach calls the handler for one slot after another. A lane stops at its
// first record that does not pass.
func (t *typed[T]) handleEach(r *run, messages []Message[T]) {
	t.keepClaims(r)
	for next := 0; next < len(r.slots); {
		at, err := t.handleFrom(r, next, messages)
		if at == len(r.slots) {
			return
		}
		s := &r.slots[at]
		if err != nil {
			s.outcome, s.err = r.judge(err, failed), err
		}
		if s.outcome == stalled {
			return
		}
		next = r.segments[r.laneOf(at)].end
	}
}

// handleFrom goes on until a slot does not pass, and returns its index and the handler's
// error, if that is why. It returns the number of slots once no more may start.
func (t *typed[T]) handleFrom(r *run, first int, messages []Message[T]) (at int, err error) {
	defer guard.Recover(guard.Arm(&err))
	unchecked := 0
	for at = first; at < len(r.slots); at++ {
		if unchecked--; unchecked < 0 && t.entitled(r) {
			unchecked = r.checkEvery - 1
		}
		if unchecked < 0 || !r.start(at+1) {
			break
		}
		s := &r.slots[at]
		switch s.outcome {
		case pending:
			if err := t.handler(r.ctx, &messages[at]); err != nil {
				return at, err
			}
			s.outcome = handled
		case copied:
			s.outcome = r.follow(s)
		}
		if !s.outcome.passes() {
			return at, nil
		}
		if s.outcome == duplicate {
			t.tellDuplicate(&messages[at])
		}
	}
	return len(r.slots), nil
}

// judge gives the outcome of a handler's error.
func (r *run) judge(err error, failure outcome) outcome {
	switch {
	case r.ctx.Err() != nil:
		return pending // we cancelled it, which is no fault of the record's
	case sluice.IsUnavailable(err):
		return stalled
	}
	return failure
}

// follow gives the outcome of a copy, once the first with its id has had its turn.
func (r *run) follow(s *slot) outcome {
	if r.slots[s.first].outcome == handled {
		return duplicate
	}
	return busy
}

func (t *typed[T]) tellDuplicate(m *Message[T]) {
	if t.dedup.OnDuplicate == nil {
		return
	}
	var err error
	defer func() {
		if err != nil {
			t.logger.Error("on_duplicate_failed", logs.At(m.Position()), cause(err), guard.Stack(err))
		}
	}()
	defer guard.Recover(&err)
	t.dedup.OnDuplicate(m)
}

// handleBatch calls the handler once, with every slot that needs it and is not
// behind one that blocks its lane.
func (t *typed[T]) handleBatch(r *run, messages []Message[T]) {
	batch, slots := make([]*Message[T], 0, len(messages)), make([]*slot, 0, len(messages))
	r.eachUnblocked(func(i int, s *slot, laneStart int) {
		switch {
		case s.outcome == pending:
			s.outcome = handled
			batch, slots = append(batch, &messages[i]), append(slots, s)
		case s.outcome == copied && int(s.first) < laneStart:
			s.outcome = busy // were the first to fail, what follows this one would have run too soon
		}
	})
	t.releaseUnused(r)
	t.keepClaims(r)
	if !t.entitled(r) || !r.start(len(r.slots)) {
		return
	}

	if len(batch) > 0 {
		if err := t.callBatch(r.ctx, batch); err != nil {
			r.blame(slots, err)
		}
	}
	r.eachUnblocked(func(i int, s *slot, _ int) {
		if s.outcome == copied {
			s.outcome = r.follow(s)
		}
		if s.outcome == duplicate {
			t.tellDuplicate(&messages[i])
		}
	})
}

// eachUnblocked visits each lane's slots up to the first that blocks it, and
// makes the rest pending. Those of a batch that failed as a whole all count.
func (r *run) eachUnblocked(visit func(i int, s *slot, laneStart int)) {
	for _, seg := range r.segments {
		blocked := false
		for i := seg.start; i < seg.end; i++ {
			if s := &r.slots[i]; !blocked {
				visit(i, s, seg.start)
				blocked = !s.outcome.passes() && s.outcome != copied
			} else if s.outcome != failedTogether {
				s.outcome = pending
			}
		}
	}
}

func (t *typed[T]) callBatch(ctx context.Context, batch []*Message[T]) (err error) {
	defer guard.Recover(guard.Arm(&err))
	return t.batchHandler(ctx, batch)
}

// blame gives a failed batch's slots their outcomes.
func (r *run) blame(batch []*slot, err error) {
	named, _ := errors.AsType[BatchError](err)
	for i, cause := range named {
		if i < 0 || i >= len(batch) || cause == nil {
			named, err = nil, fmt.Errorf("a BatchError has index %d of a batch of %d, with error %v", i, len(batch), cause) //nolint:errorlint // its marks must not count
			break
		}
	}
	for i, cause := range named {
		batch[i].outcome, batch[i].err = r.judge(cause, failed), cause
	}
	if len(named) > 0 {
		return
	}
	failure := failedTogether
	if len(batch) == 1 {
		failure = failed
	}
	failure = r.judge(err, failure)
	for _, s := range batch {
		s.outcome, s.err = failure, err
	}
}

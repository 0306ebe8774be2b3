package engine

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/work"
	"github.com/sluice/sluice/internal/guard"
	"github.com/sluice/sluice/internal/logs"
)

// transactor is the [work.Executor] of a consumer with an inbox. A run is one transaction,
// and no slot passes before that has committed.
//
// A record that fails among others may not be at fault: it had less time, and it followed their
// statements. So that uses no attempt. It is set apart, and what it then does alone is what counts.
type transactor[T any] struct {
	*executor[T]
	database Database
	stepwise bool
	sharing  *sharing
}

const (
	// A run is sized to take a few milliseconds. If it turns out slower, it commits what it has after shareTime,
	// or after half as long again as its calls were to take.
	shareTime = 25 * time.Millisecond
	// After slowCall, the call that holds up the others is cancelled.
	slowCall = 250 * time.Millisecond
)

var errSlow = errors.New("the call is too slow to share a transaction, and will be made again in one of its own")

// transactors returns the maker of one member's executors.
func transactors[T any](fs *Functions[T], database Database, log *slog.Logger) func(context.Context) work.Executor {
	terms := database.Terms()
	sharing := newSharing(terms.Share)
	return func(context.Context) work.Executor {
		x := &executor[T]{decoder: decoder[T]{Functions: fs, needsID: true}, log: log}
		return &transactor[T]{x, database, terms.Stepwise, sharing}
	}
}

// Handle implements [work.Executor].
func (x *transactor[T]) Handle(r *work.Run) {
	defer clear(x.messages[r.Place : r.Place+1])
	if x.HandleBatch != nil {
		x.transactBatch(r)
	} else {
		x.transactEach(r)
	}
	if x.OnDuplicate != nil {
		x.tellDuplicates(r)
	}
	r.Limit, r.Time = x.sharing.limit(), x.sharing.callTime()
}

// pending lists the slots that are for the handler, and not behind one that blocks its lane.
func pending(r *work.Run) []int {
	slots := make([]int, 0, len(r.Slots))
	for lane := range r.Lanes() {
		for i := lane.From; i < lane.To && r.Slots[i].Outcome < flow.Untried; i++ {
			if r.Slots[i].Outcome == flow.Pending {
				slots = append(slots, i)
			}
		}
	}
	return slots
}

// transactEach commits as many of the first slots as it can. Those that it leaves pending come again.
func (x *transactor[T]) transactEach(r *work.Run) {
	for slots := pending(r); r.Start(len(r.Slots)) && len(slots) > 0; {
		u := x.newUnit(r, slots)
		culprit := -1
		err := x.transact(u, func() (err error) {
			culprit, err = x.callEach(u)
			return err
		})
		switch {
		case err == nil || x.blameless(r, slots[0], err):
			return
		case len(r.Slots) == 1, culprit < 0 && sluice.IsUnavailable(err):
			x.fail(r, slots[0], err, flow.Failed)
			return
		}
		x.sharing.failed(len(r.Slots))
		if culprit < 0 && len(slots) > 1 { // the commit failed, which names no record
			slots = slots[:len(slots)/2]
			continue
		}
		culprit = max(culprit, 0)
		if _, told := sluice.RetryDelay(err); told {
			x.fail(r, slots[culprit], err, flow.Apart) // it uses no attempt either, and must be waited for
		} else {
			r.Slots[slots[culprit]].Outcome = flow.Apart
		}
		slots = slots[:culprit]
	}
}

// callEach calls the handler for each record that is due, while there is time. If one fails, it returns its index, and otherwise -1.
func (x *transactor[T]) callEach(u *unit[T]) (culprit int, err error) {
	r, step := u.run, len(u.slots)
	if x.stepwise {
		step = 1
	}
	if err := u.claim(step); err != nil {
		return -1, err
	}
	began, allowed := time.Now(), max(shareTime, x.sharing.callTime()*3/2)
	defer func() { u.calling = time.Since(began) }()
	ctx, cancel := context.WithCancelCause(u.tx.Offer(r.Context))
	defer cancel(nil)
	if len(r.Slots) > 1 {
		defer time.AfterFunc(slowCall, func() { cancel(errSlow) }).Stop()
	}
	for i := range u.slots {
		if i > 0 && (time.Since(began) > allowed || !r.Start(len(r.Slots))) {
			return -1, u.truncate(i)
		}
		if i == len(u.fresh) {
			if err := u.claim(1); err != nil {
				return i - 1, err // as it does after a handler that has spoilt the transaction
			}
		}
		if due, err := u.admit(i); err != nil {
			return -1, err
		} else if !due {
			continue
		}
		if err := u.call(func() error { return x.Functions.Handle(ctx, u.message(i)) }); err != nil {
			return i, err
		}
	}
	return -1, nil
}

// transactBatch calls the handler again without the records that it names, until it succeeds or fails as a whole.
func (x *transactor[T]) transactBatch(r *work.Run) {
	for slots := pending(r); r.Start(len(r.Slots)) && len(slots) > 0; slots = pending(r) {
		u := x.newUnit(r, slots)
		var called []int
		err := x.transact(u, func() (err error) {
			called, err = x.callBatch(u)
			return err
		})
		if err == nil || x.blameless(r, slots[0], err) {
			return
		}
		if len(called) == 0 {
			x.fail(r, slots[0], sluice.Unavailable(err), flow.Failed)
			return
		}
		for _, i := range u.known() {
			r.Slots[slots[i]].Outcome = flow.Duplicate // or it would hold back its lane's failure
		}
		x.blame(r, called, err)
		if r.Slots[called[0]].Outcome == flow.FailedTogether {
			return
		}
	}
}

// callBatch returns the slots that it gave to the handler.
func (x *transactor[T]) callBatch(u *unit[T]) (called []int, err error) {
	if err := u.claim(len(u.slots)); err != nil {
		return nil, err
	}
	batch, called := make([]*Message[T], 0, len(u.slots)), make([]int, 0, len(u.slots))
	for i, at := range u.slots {
		if due, err := u.admit(i); err != nil {
			return nil, err
		} else if due {
			batch, called = append(batch, u.message(i)), append(called, at)
		}
	}
	if len(batch) == 0 {
		return nil, nil
	}
	began := time.Now()
	defer func() { u.calling = time.Since(began) }()
	return called, u.call(func() error { return x.HandleBatch(u.tx.Offer(u.run.Context), batch) })
}

// transact runs calls in a unit's transaction. If that commits, its slots have their outcomes.
func (x *transactor[T]) transact(u *unit[T], calls func() error) (err error) {
	r, began := u.run, time.Now()
	// What a transaction costs whatever its size must not make runs smaller.
	defer func() { r.Worked -= time.Since(began) - u.calling }()
	if u.tx, err = x.database.Begin(r.Context, len(r.Slots) > 1); err != nil {
		return err
	}
	if err := guard.Call(calls); err != nil {
		return u.tx.Rollback(r.Context, err)
	}
	if err := u.tx.Commit(r.Context); err != nil {
		return err
	}
	for i, at := range u.slots {
		if r.Slots[at].Outcome = flow.Duplicate; u.due[i] {
			r.Slots[at].Outcome = flow.Handled
		}
	}
	now := time.Now()
	x.sharing.committed(now.Sub(began)-u.calling, now)
	return nil
}

func (x *transactor[T]) tellDuplicates(r *work.Run) {
	for lane := range r.Lanes() {
		for at := lane.From; at < lane.To && r.Slots[at].Outcome.Passes(); at++ {
			if r.Slots[at].Outcome == flow.Duplicate {
				x.tellDuplicate(&x.messages[r.Place][at])
			}
		}
	}
}

// blameless deals with an error that says nothing of any record, and reports whether it was one.
func (x *transactor[T]) blameless(r *work.Run, first int, err error) bool {
	switch {
	case r.Context.Err() != nil:
	case !errors.Is(err, ErrConflict):
		return false
	case len(r.Slots) > 1:
		if x.sharing.conflicted(len(r.Slots), time.Now()) {
			x.log.Info("sharing_reduced", "records", x.sharing.limit(), "error", err)
		}
	default:
		r.Slots[first].Outcome = flow.Apart
		x.log.Warn("transaction_conflict", logs.At(r.Slots[first].Position()), "error", err)
	}
	return true
}

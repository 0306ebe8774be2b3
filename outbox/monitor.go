package outbox

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/database"
	"github.com/sluice/sluice/internal/engine/status"
)

// monitor watches a term for the troubles that give the pump no error.
type monitor struct {
	busySince atomic.Pointer[time.Time]      // when the pump began its batch; nil between batches
	cleared   atomic.Int64                   // a floor whose rows have all been deleted
	broken    atomic.Pointer[sluice.Problem] // set while added rows do not reach the main table
}

var (
	errSlow       = errors.New("a batch has taken three times the lease: the database or Kafka does not answer, or a lock is in its way")
	errRenumbered = errors.New("the table has a row below those that were published: it was restored, or its sequence was set back")
)

// run keeps the relay's health up to date. It also looks below the floor, where only an
// operator's doing can put a row. That is slow under an old snapshot, and then it looks less often.
func (m *monitor) run(ctx context.Context, r *Relay) error {
	var refused []Refusal
	for lookAt := time.Now(); backoff.Sleep(ctx, time.Second) == nil; {
		asking, cancel := context.WithTimeout(ctx, 5*time.Second)
		// Health needs no record, and they can be large. The pump meets any error too, and reports it.
		if now, err := r.store.refused(asking, status.MostProblems, "NULL"); err == nil {
			refused = now
		}
		cancel()
		var problems []sluice.Problem
		if since := m.busySince.Load(); since != nil && time.Since(*since) > 3*r.cfg.Lease {
			problems = append(problems, sluice.Problem{Kind: sluice.ProblemStuck, Cause: errSlow, Since: *since})
		}
		if broken := m.broken.Load(); broken != nil {
			problems = append(problems, *broken)
		}
		for _, refusal := range refused {
			problems = append(problems, refusal.problem())
		}
		r.board.LogStuck(problems)
		r.problems.Store(&problems)

		if began, floor := time.Now(), m.cleared.Load(); floor > 0 && began.After(lookAt) {
			if hasRowUpTo(ctx, r.store, floor) {
				return errRenumbered
			}
			lookAt = time.Now().Add(min(50*time.Since(began), 10*time.Minute))
		}
	}
	return nil
}

// hasRowUpTo is false if the database does not say.
func hasRowUpTo(ctx context.Context, s *store, position int64) bool {
	var found []int64
	err := s.transact(ctx, func(ctx context.Context, tx database.Querier) (err error) {
		found, err = numbers(ctx, tx, "SELECT position FROM {main} WHERE position <= $1 ORDER BY position LIMIT 1", position)
		return err
	})
	return err == nil && len(found) > 0
}

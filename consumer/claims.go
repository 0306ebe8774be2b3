package consumer

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/guard"
	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/internal/logs"
)

// claim asks the store for a run's ids, and gives an outcome to the slots whose
// ids it does not get. It reports false if the run was cancelled first.
func (e *engine) claim(r *run, claims []dedup.Claim) bool {
	if r.ctx.Err() != nil {
		return false
	}
	r.claims = claims // if there is no answer, any of them may be held
	// A call is not cancelled with the run, or its release could overtake it.
	if !e.insist(r.ctx, func(_ context.Context, claims []dedup.Claim) error { return e.store.Claim(e.life, claims) }, claims) {
		return false
	}
	var firsts map[dedup.Key]uint16
	var leaseEnd time.Time
	r.claims = claims[:0]
	for _, c := range claims {
		switch s := &r.slots[c.Token.Index]; c.State {
		case dedup.Acquired:
			r.claims = append(r.claims, c)
			if leaseEnd.IsZero() || c.Until.Before(leaseEnd) {
				leaseEnd = c.Until
			}
			if firsts != nil {
				firsts[c.Key] = c.Token.Index
			}
		case dedup.Done:
			s.outcome = duplicate
		default:
			if firsts == nil { // built only now, since few runs need it
				firsts = make(map[dedup.Key]uint16, len(claims))
				for i := range r.claims {
					firsts[r.claims[i].Key] = r.claims[i].Token.Index
				}
			}
			s.outcome = busy
			if first, ours := firsts[c.Key]; ours {
				s.outcome, s.first = copied, first
			}
		}
	}
	clear(claims[len(r.claims):])
	r.leaseEnd.set(leaseEnd)
	r.leased = len(r.claims) > 0
	return true
}

// entitled reports whether a run's partitions and claims are surely still its own.
// It is asked as records start, since the process may have been paused.
func (e *engine) entitled(r *run) bool {
	now := int64(time.Since(epoch))
	return now < e.memberUntil.sinceEpoch.Load() && (!r.leased || now < r.leaseEnd.sinceEpoch.Load())
}

// keepClaims renews a run's claims until its keeper is stopped.
func (e *engine) keepClaims(r *run) {
	if len(r.claims) == 0 {
		return
	}
	first := r.slots[r.claims[0].Token.Index].position()
	renew := func(ctx context.Context) (time.Time, error) {
		if !r.settling.TryLock() {
			return time.Time{}, errors.New("earlier marks are still being written")
		}
		defer r.settling.Unlock()
		if len(r.claims) == 0 {
			return time.Now().Add(time.Hour), nil
		}
		if err := callStore(ctx, e.store.Renew, r.claims); err != nil {
			return time.Time{}, err
		}
		until := slices.MinFunc(r.claims, func(a, b dedup.Claim) int { return a.Until.Compare(b.Until) }).Until
		r.leaseEnd.set(until)
		return until, nil
	}
	r.keeper = lease.Keep(r.leaseEnd.get(), renew, func(err error) {
		r.abort(err)
		e.logger.Warn("lease_lost", logs.At(first), cause(err))
	})
}

// settleClaims marks or releases the claims of all but the slots [from, to). It
// reports false if the marks could not be written before the consumer stopped.
//
// The lanes are still taken, so their marks are made in order.
func (e *engine) settleClaims(r *run, from, to int) (marked bool) {
	if len(r.claims) == 0 {
		return true
	}
	succeeded := func(c *dedup.Claim) bool {
		return int(c.Token.Index) < from && r.slots[c.Token.Index].outcome == handled
	}
	done, rest := split(r.claims, succeeded)
	marked = e.insist(e.life, e.store.Complete, done)
	clear(done)
	held, unused := split(rest, func(c *dedup.Claim) bool { return from <= int(c.Token.Index) && int(c.Token.Index) < to })
	e.release(unused)
	r.claims = append(r.claims[:0], held...)
	return marked
}

// releaseUnused gives up the claims of the slots that are not going into a batch.
func (e *engine) releaseUnused(r *run) {
	var unused []dedup.Claim
	r.claims, unused = split(r.claims, func(c *dedup.Claim) bool { return r.slots[c.Token.Index].outcome == handled })
	e.release(unused)
}

// split moves the claims that match to the front, and copies out the others.
func split(claims []dedup.Claim, matches func(*dedup.Claim) bool) (matching, others []dedup.Claim) {
	n := 0
	for i := range claims {
		if !matches(&claims[i]) {
			others = append(others, claims[i])
			continue
		}
		if n != i {
			claims[n] = claims[i]
		}
		n++
	}
	return claims[:n], others
}

// release tries only briefly. If it fails, the ids are free when their leases lapse.
func (e *engine) release(claims []dedup.Claim) {
	if len(claims) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(e.life, cancelGrace)
	defer cancel()
	if err := retryStore(ctx, e.store.Release, claims, callStore(ctx, e.store.Release, claims)); err != nil {
		e.logger.Warn("release_failed", "claims", len(claims), cause(err))
	}
}

type storeCall func(context.Context, []dedup.Claim) error

func callStore(ctx context.Context, call storeCall, claims []dedup.Claim) (err error) {
	defer guard.Recover(&err)
	return call(ctx, claims)
}

// retryStore repeats a call that returned err, until it returns nil or ctx ends.
func retryStore(ctx context.Context, call storeCall, claims []dedup.Claim, err error) error {
	pause := backoff.Policy{Min: 10 * time.Millisecond, Max: time.Second}
	for failures := 1; err != nil && backoff.Sleep(ctx, pause.Delay(failures)) == nil; failures++ {
		err = callStore(ctx, call, claims)
	}
	return err
}

// insist repeats a call of the store until it succeeds or ctx ends, and reports
// which. Meanwhile no record starts.
func (e *engine) insist(ctx context.Context, call storeCall, claims []dedup.Claim) bool {
	if len(claims) == 0 {
		return true
	}
	err := callStore(ctx, call, claims)
	if err == nil || ctx.Err() != nil {
		return err == nil
	}

	e.mu.Lock()
	if e.storeRetries++; e.storeRetries == 1 {
		e.note(slog.LevelError, "dedup_store_unavailable", cause(err))
	}
	e.faults.storeCall = err
	e.cutAll()
	e.unlock()

	err = retryStore(ctx, call, claims, err)

	e.mu.Lock()
	defer e.unlock()
	if e.storeRetries--; e.storeRetries == 0 {
		if e.faults.storeCall = nil; err == nil {
			e.note(slog.LevelInfo, "dedup_store_recovered")
		}
		e.wake()
	}
	return err == nil
}

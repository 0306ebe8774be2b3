package dedup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/lease"
)

var (
	// ErrBusy means that someone else has the key. [TryDo] reports it, and [Do] waits it out.
	ErrBusy = errors.New("the id is being handled elsewhere")

	// ErrNotMarked means that the work succeeded but the store may not have
	// recorded it, so a later call may do it again.
	ErrNotMarked = errors.New("the work ran but was not marked done")
)

var pause = backoff.Policy{Min: 5 * time.Millisecond, Max: 250 * time.Millisecond}

// Do runs work unless the key is done, and marks the key done if work returns
// nil. While someone else holds the key, it waits for their outcome or for ctx.
//
// It reports whether work ran: false with a nil error is a duplicate. An error
// is work's own, [ErrNotMarked], one marked [sluice.Unavailable] from the store, a
// permanent one for an empty id, or ctx's, with [ErrBusy] if it ended the wait.
// If the lease is lost, work's context is cancelled with [ErrLeaseLost].
func Do(ctx context.Context, store Store, key Key, work func(context.Context) error) (ran bool, err error) {
	for waits := 0; ; waits++ {
		ran, err := TryDo(ctx, store, key, work)
		switch {
		case !ran && errors.Is(err, ErrBusy):
			_ = backoff.Sleep(ctx, pause.Delay(waits+1)) // the next try sees ctx end
		case !ran && err != nil && waits > 0 && ctx.Err() != nil:
			return false, fmt.Errorf("dedup: %w: %w", ErrBusy, ctx.Err())
		default:
			return ran, err
		}
	}
}

// TryDo is [Do] without the wait: it returns [ErrBusy] if someone else holds the key.
func TryDo(ctx context.Context, store Store, key Key, work func(context.Context) error) (ran bool, err error) {
	if key.ID == "" {
		return false, sluice.Permanent(errors.New("dedup: Key.ID is empty"))
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	claim := []Claim{{Key: key, Token: Token{Batch: NewBatch()}}}
	held := true // a claim that fails may still have reached the store
	defer func() {
		if held {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_ = store.Release(ctx, claim) // otherwise the lease lapses
		}
	}()
	if err := insist(ctx, store.Claim, claim); err != nil {
		return false, sluice.Unavailable(err)
	}
	switch held = claim[0].State == Acquired; {
	case claim[0].State == Done:
		return false, nil
	case !held:
		return false, fmt.Errorf("dedup: %w", ErrBusy)
	case time.Until(claim[0].Until) <= 0:
		return false, sluice.Unavailable(fmt.Errorf("dedup: %w", ErrLeaseLost))
	}
	if err := underLease(ctx, store, claim, work); err != nil {
		return true, err
	}
	held = false
	if err := insist(context.WithoutCancel(ctx), store.Complete, claim); err != nil {
		return true, fmt.Errorf("%w, so %w", err, ErrNotMarked)
	}
	return true, nil
}

func underLease(ctx context.Context, store Store, claim []Claim, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	keeper := lease.Keep(claim[0].Until, func(ctx context.Context) (time.Time, error) {
		err := store.Renew(ctx, claim)
		return claim[0].Until, err
	}, cancel)
	defer keeper.Stop()
	return work(ctx)
}

// insist tries a call again for about a second, which rides out a dropped connection.
func insist(ctx context.Context, call func(context.Context, []Claim) error, claim []Claim) error {
	start := time.Now()
	for failures := 1; ; failures++ {
		err := call(ctx, claim)
		if err == nil || time.Since(start) > time.Second || backoff.Sleep(ctx, pause.Delay(failures)) != nil {
			return err
		}
	}
}

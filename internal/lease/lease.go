// Package lease keeps a lease alive while work runs under it.
package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/backoff"
)

// ErrLost means that someone else may now hold the lease.
var ErrLost = errors.New("the lease was lost")

// Renew extends a lease and returns the local time until which it is surely
// held. It returns [ErrLost] if the lease is gone; any other error is retried.
// Its context ends when the lease would lapse.
type Renew func(ctx context.Context) (until time.Time, err error)

// Keeper renews one lease. Work that ends within a third of the lease costs one
// timer and no goroutine.
type Keeper struct {
	timer *time.Timer
	done  sync.WaitGroup

	mu      sync.Mutex
	stopped bool
	cancel  context.CancelFunc // ends the renewing goroutine; nil before it starts
}

// Keep calls renew whenever a third of the time left has passed. If the lease
// is lost or lapses, it calls lost once, with an error that wraps [ErrLost].
func Keep(until time.Time, renew Renew, lost func(error)) *Keeper {
	k := new(Keeper)
	k.done.Add(1)
	k.timer = time.AfterFunc(time.Until(until)/3, func() {
		defer k.done.Done()
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		k.mu.Lock()
		stopped := k.stopped
		k.cancel = cancel
		k.mu.Unlock()
		if stopped {
			return
		}
		if err := keep(ctx, until, renew); ctx.Err() == nil {
			lost(err)
		}
	})
	return k
}

// Stop ends the renewals. When it returns, neither renew nor lost is running or
// will run. It may be called more than once.
func (k *Keeper) Stop() {
	if k.timer.Stop() {
		k.done.Done()
	}
	k.mu.Lock()
	k.stopped = true
	if k.cancel != nil {
		k.cancel()
	}
	k.mu.Unlock()
	k.done.Wait()
}

// keep returns when the lease is lost or ctx ends.
func keep(ctx context.Context, until time.Time, renew Renew) error {
	const shortestWait = 10 * time.Millisecond
	for {
		attempt, cancel := context.WithDeadline(ctx, until)
		renewed, err := renew(attempt)
		cancel()
		switch {
		case err == nil:
			until = renewed
		case errors.Is(err, ErrLost):
			return err
		case time.Until(until) <= shortestWait:
			return fmt.Errorf("%w: renewing it: %w", ErrLost, err)
		}
		if err := backoff.Sleep(ctx, max(time.Until(until)/3, shortestWait)); err != nil {
			return err
		}
	}
}

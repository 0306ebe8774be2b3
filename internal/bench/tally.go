package main

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// tally checks that each of the numbers from 0 arrives once, and times them from
// the first to the last, so that joining a group is left out for every contestant.
// It has no shared counter, which would slow down the concurrent ones.
type tally struct {
	seen  []atomic.Uint32
	begin sync.Once
	began time.Time
	ended atomic.Pointer[time.Time]
}

func newTally(records int) *tally { return &tally{seen: make([]atomic.Uint32, records)} }

func (t *tally) start() { t.begin.Do(func() { t.began = time.Now() }) }

func (t *tally) add(n int) {
	t.start()
	t.seen[n].Add(1)
}

// until returns a context that ends when every number has arrived.
func (t *tally) until(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for n := 0; n < len(t.seen) && ctx.Err() == nil; {
			if t.seen[n].Load() > 0 {
				n++
			} else {
				time.Sleep(2 * time.Millisecond)
			}
		}
		t.ended.Store(new(time.Now()))
	}()
	return ctx
}

// score is the rate of the records, which duplicates make more than the numbers.
// If the contestant failed, it is that error.
func (t *tally) score(records int, failure error) (score, error) {
	if failure != nil {
		return 0, failure
	}
	for n := range t.seen {
		if times := t.seen[n].Load(); times != 1 {
			return 0, fmt.Errorf("record %d came %d times", n, times)
		}
	}
	return perSecond(records, cmp.Or(t.ended.Load(), new(time.Now())).Sub(t.began)), nil
}

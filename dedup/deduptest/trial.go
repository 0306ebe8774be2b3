package deduptest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/sluice/sluice/dedup"
)

// trial is one check of one rule, on a goroutine and size keys of a scope of its own.
type trial struct {
	ctx   context.Context
	name  string
	run   func(*trial)
	store dedup.Store
	scope string
	size  int
	err   error
}

// fail ends the trial.
func (t *trial) fail(format string, args ...any) {
	t.err = fmt.Errorf("deduptest: %s: %w", t.name, fmt.Errorf(format, args...))
	runtime.Goexit()
}

func (t *trial) keys() []dedup.Key {
	keys := make([]dedup.Key, t.size)
	for i := range keys {
		keys[i] = dedup.Key{Scope: t.scope, ID: strconv.Itoa(i)}
	}
	return keys
}

// bid returns a new owner's claims on all the keys.
func (t *trial) bid() []dedup.Claim { return t.bidFor(t.keys()) }

func (t *trial) bidFor(keys []dedup.Key) []dedup.Claim {
	claims, batch := make([]dedup.Claim, len(keys)), dedup.NewBatch()
	for i, key := range keys {
		claims[i] = dedup.Claim{Key: key, Token: dedup.Token{Batch: batch, Index: uint16(i)}}
	}
	return claims
}

func (t *trial) check(err error) {
	if err != nil {
		t.fail("%w", err)
	}
}

func (t *trial) do(call func(context.Context, []dedup.Claim) error, claims []dedup.Claim) {
	t.check(call(t.ctx, claims))
}

func (t *trial) claim(claims []dedup.Claim, want dedup.State) []dedup.Claim {
	t.do(t.store.Claim, claims)
	t.expect(claims, want)
	return claims
}

func (t *trial) expect(claims []dedup.Claim, want dedup.State) {
	for _, c := range claims {
		if c.State != want {
			t.fail("claiming %q: got %v, want %v", c.Key.ID, c.State, want)
		}
		if want == dedup.Acquired && c.Until.IsZero() {
			t.fail("claiming %q: Until is not set", c.Key.ID)
		}
	}
}

func (t *trial) lost(claims []dedup.Claim) {
	if err := t.store.Renew(t.ctx, claims); !errors.Is(err, dedup.ErrLeaseLost) {
		t.fail("renewing what another holds: got %v, want ErrLeaseLost", err)
	}
}

func (t *trial) state(key dedup.Key) dedup.State {
	state, err := t.store.Lookup(t.ctx, key)
	t.check(err)
	return state
}

func (t *trial) lookup(want dedup.State) {
	for _, key := range t.keys() {
		if got := t.state(key); got != want {
			t.fail("looking up %q: got %v, want %v", key.ID, got, want)
		}
	}
}

// awaitAbsent waits for every key to become absent, and fails if one does so early.
func (t *trial) awaitAbsent(notBefore time.Time) {
	for _, key := range t.keys() {
		for t.state(key) != dedup.Absent {
			if time.Since(notBefore) > time.Minute {
				t.fail("%q never became absent", key.ID)
			}
			time.Sleep(20 * time.Millisecond)
		}
		if early := time.Until(notBefore); early > 0 {
			t.fail("%q became absent %v early", key.ID, early)
		}
	}
}

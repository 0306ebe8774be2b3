// Package deduptest checks that a [dedup.Store] keeps its contract. Call [Check]
// from a test of your own store, as Sluice does for its own.
package deduptest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/dedup"
)

// Check puts a store through every rule of the contract, for single claims and
// for batches. The error has a line for each rule that was broken.
//
// It calls open several times, one call after another, for a store with the given
// TTL and lease. The stores need not be empty, and are the caller's to close. The
// rules are then checked all at once, which takes about six seconds since some
// watch a lease or a TTL run out.
func Check(ctx context.Context, open func(ttl, lease time.Duration) (dedup.Store, error)) error {
	var trials []*trial
	for _, rule := range rules {
		store, err := open(rule.ttl, rule.lease)
		if err != nil {
			return fmt.Errorf("deduptest: opening a store: %w", err)
		}
		for _, size := range []int{1, 40} {
			name := fmt.Sprintf("%s, in batches of %d", rule.name, size)
			trials = append(trials, &trial{ctx: ctx, name: name, run: rule.run, store: store, size: size, scope: rand.Text()})
		}
	}
	errs := make([]error, len(trials))
	var running sync.WaitGroup
	for i, t := range trials {
		running.Go(func() {
			defer func() { errs[i] = t.err }()
			t.run(t)
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

const (
	long  = time.Hour
	short = 2 * time.Second
)

var rules = []struct {
	name       string
	ttl, lease time.Duration
	run        func(*trial)
}{
	{"AnIDGoesFromAbsentToBusyToDone", long, long, func(t *trial) {
		t.lookup(dedup.Absent)
		a := t.claim(t.bid(), dedup.Acquired)
		t.lookup(dedup.Busy)
		t.claim(t.bid(), dedup.Busy)
		t.do(t.store.Complete, a)
		t.do(t.store.Complete, a) // as after a lost reply
		t.lookup(dedup.Done)
		t.claim(t.bid(), dedup.Done)
	}},
	{"AReleasedIDCanBeClaimed", long, long, func(t *trial) {
		t.do(t.store.Release, t.claim(t.bid(), dedup.Acquired))
		t.lookup(dedup.Absent)
		t.claim(t.bid(), dedup.Acquired)
	}},
	{"AClaimSentAgainWins", long, long, func(t *trial) {
		a := t.bid()
		t.claim(slices.Clone(a), dedup.Acquired)
		t.claim(a, dedup.Acquired)
		t.claim(t.bid(), dedup.Busy)
	}},
	{"OnlyTheOwnerRenewsOrReleases", long, long, func(t *trial) {
		a := t.claim(t.bid(), dedup.Acquired)
		b := t.claim(t.bid(), dedup.Busy)
		t.lost(b)
		t.do(t.store.Release, b)
		t.lookup(dedup.Busy)
		t.do(t.store.Renew, a)
	}},
	{"OnlyTheFirstCopyInABatchIsAcquired", long, long, func(t *trial) {
		both := t.bidFor(append(t.keys(), t.keys()...))
		t.do(t.store.Claim, both)
		t.expect(both[:t.size], dedup.Acquired)
		t.expect(both[t.size:], dedup.Busy)
		t.do(t.store.Release, both[t.size:])
		t.lookup(dedup.Busy)
	}},
	{"ABatchCanBeCompletedInParts", long, long, func(t *trial) {
		t.size *= 3
		a, n := t.claim(t.bid(), dedup.Acquired), t.size/3
		t.do(t.store.Complete, a[2*n:])
		t.do(t.store.Complete, a[:n])
		b := t.bid()
		t.do(t.store.Claim, b)
		t.expect(b[:n], dedup.Done)
		t.expect(b[n:2*n], dedup.Busy)
		t.expect(b[2*n:], dedup.Done)
	}},
	{"AForgottenIDCanBeClaimed", long, long, func(t *trial) {
		t.do(t.store.Complete, t.claim(t.bid(), dedup.Acquired))
		for _, key := range t.keys() {
			t.check(t.store.Forget(t.ctx, key))
		}
		t.lookup(dedup.Absent)
		t.claim(t.bid(), dedup.Acquired)
	}},
	{"AnyTextMakesADistinctKey", long, long, func(t *trial) {
		var keys []dedup.Key
		for _, k := range [][2]string{{"a", "bc"}, {"ab", "c"}, {"a:", "bc"}, {"a", ":bc"}, {"{a}", "\x00\xff\r\n"}, {"", "abc"}, {"a", "BC"}} {
			keys = append(keys, dedup.Key{Scope: t.scope + k[0], ID: k[1]})
		}
		t.claim(t.bidFor(keys), dedup.Acquired)
	}},
	{"OneOfManyRivalsWins", long, long, func(t *trial) {
		t.do(t.store.Release, t.claim(t.bid(), dedup.Acquired)[t.size/2:]) // some free by release,
		for _, key := range t.keys()[:t.size/2] {
			t.check(t.store.Forget(t.ctx, key)) // some by forgetting
		}
		bids, errs := make([][]dedup.Claim, 8), make([]error, 8)
		var rivals sync.WaitGroup
		for i := range bids {
			bids[i] = t.bid()
			rivals.Go(func() { errs[i] = t.store.Claim(t.ctx, bids[i]) })
		}
		rivals.Wait()
		for k := range t.size {
			states := map[dedup.State]int{}
			for i, bid := range bids {
				t.check(errs[i])
				states[bid[k].State]++
			}
			if states[dedup.Acquired] != 1 || states[dedup.Busy] != len(bids)-1 {
				t.fail("id %d: got %v, want one acquired and the others busy", k, states)
			}
		}
	}},
	{"ADeadWorkersIDIsHandledAfterTheLease", long, short, func(t *trial) {
		a := t.claim(t.bid(), dedup.Acquired)
		t.awaitAbsent(a[0].Until)
		b := t.claim(t.bid(), dedup.Acquired)
		t.lost(a)
		t.do(t.store.Release, a)
		t.do(t.store.Renew, b)
	}},
	{"DoneStaysDoneAfterALapsedOwnerReleases", long, short, func(t *trial) {
		a := t.claim(t.bid(), dedup.Acquired)
		t.awaitAbsent(a[0].Until)
		b := t.claim(t.bid(), dedup.Acquired)
		t.do(t.store.Complete, b)
		t.do(t.store.Release, a)
		time.Sleep(time.Until(b[0].Until) + short*3/4) // a store may round a lease up
		t.claim(t.bid(), dedup.Done)
	}},
	{"ALateSuccessCountsOverATakeover", long, short, func(t *trial) {
		a := t.claim(t.bid(), dedup.Acquired)
		t.awaitAbsent(a[0].Until)
		b := t.claim(t.bid(), dedup.Acquired)
		t.do(t.store.Complete, a)
		t.do(t.store.Release, b)
		t.claim(t.bid(), dedup.Done)
	}},
	{"RenewingExtendsTheLease", long, short, func(t *trial) {
		a := t.claim(t.bid(), dedup.Acquired)
		first := a[0].Until
		time.Sleep(short / 2)
		t.do(t.store.Renew, a)
		if gain := a[0].Until.Sub(first); gain < short/2 {
			t.fail("renewing gained %v, want at least %v", gain, short/2)
		}
		t.awaitAbsent(a[0].Until)
	}},
	{"DoneLastsForTheTTL", short, short, func(t *trial) {
		a := t.claim(t.bid(), dedup.Acquired)
		remembered := time.Now().Add(short)
		t.do(t.store.Complete, a)
		t.awaitAbsent(remembered)
		t.claim(t.bid(), dedup.Acquired)
	}},
}

// Package deduptest checks that a [dedup.Store] keeps its contract.
package deduptest

import (
	"crypto/rand"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/dedup"
)

// Open returns a store with the given TTL and lease, to be closed by t.Cleanup.
// It need not be empty.
type Open func(t *testing.T, ttl, lease time.Duration) dedup.Store

// Run checks a store, for single claims and for batches. Its subtests all run at
// once, since some spend seconds watching a lease or a TTL run out.
func Run(t *testing.T, open Open) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, test := range tests {
		for _, size := range []int{1, 40} {
			running.Go(func() {
				t.Run(test.name+"/"+strconv.Itoa(size), func(t *testing.T) {
					test.run(&trial{T: t, store: open(t, test.ttl, test.lease), size: size, scope: rand.Text()})
				})
			})
		}
	}
}

const (
	long  = time.Hour
	short = 2 * time.Second
)

var tests = []struct {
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
			t.check(t.store.Forget(t.Context(), key))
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
			t.check(t.store.Forget(t.Context(), key)) // some by forgetting
		}
		bids, errs := make([][]dedup.Claim, 8), make([]error, 8)
		var rivals sync.WaitGroup
		for i := range bids {
			bids[i] = t.bid()
			rivals.Go(func() { errs[i] = t.store.Claim(t.Context(), bids[i]) })
		}
		rivals.Wait()
		for k := range t.size {
			states := map[dedup.State]int{}
			for i, bid := range bids {
				t.check(errs[i])
				states[bid[k].State]++
			}
			if states[dedup.Acquired] != 1 || states[dedup.Busy] != len(bids)-1 {
				t.Fatalf("id %d: got %v, want one acquired and the others busy", k, states)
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
			t.Fatalf("renewing gained %v, want at least %v", gain, short/2)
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

package dedup

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/redis/rueidis"
)

// The most ids that a store is claiming, and releasing, at once, unless one call has
// more. They are enough to keep Redis busy. Any more would only queue there, in front
// of marks and renewals, so that a backlog would turn into timeouts and lapsed
// leases, and those into yet more commands.
const (
	maxClaiming  = 4096
	maxReleasing = 1024 // each costs Redis several times a claim
)

// Claim implements [Store]. New ids take one round trip, however many there are.
// While many are being claimed, further calls wait their turn.
func (s *Redis) Claim(ctx context.Context, claims []Claim) error { return s.claims.do(ctx, claims) }

func (s *Redis) claim(ctx context.Context, claims []Claim, _ [][]Claim) error {
	// Only a key's first copy is sent. Were Redis to forget its claim in mid-call,
	// another copy would be acquired too.
	spots := locate(s.prefix, claims)
	firsts := firstCopies(spots)

	weight := int64(min(len(claims), maxClaiming))
	if err := s.claiming.Acquire(ctx, weight); err != nil {
		return fmt.Errorf("dedup: waiting to claim ids: %w", err)
	}
	defer s.claiming.Release(weight)

	return s.server.call(ctx, "claiming ids", func(ctx context.Context, now instant) (err error) {
		values, bids := s.claimValues(claims, now), make([]bid, 0, len(claims))
		for i := range claims {
			if int(firsts[i]) == i {
				bids = append(bids, bid{&claims[i], &spots[i], values.at(i)})
			}
		}
		slices.SortFunc(bids, func(a, b bid) int { return byToken(a.Claim, b.Claim) }) // as a receipt's sample expects
		if s.mostlyDone.Load() {
			if bids, err = s.dropDone(ctx, now, bids); err != nil {
				return err
			}
		}
		if bids, err = s.claimAbsent(ctx, now, bids); err != nil {
			return err
		}
		if err := s.contest(ctx, now, bids); err != nil {
			return err
		}
		done := 0
		for i, first := range firsts {
			if int(first) != i {
				claims[i].State = max(claims[first].State, Busy)
			} else if claims[i].State == Done {
				done++
			}
		}
		const sample = 32 // fewer ids say too little about those to come
		s.mostlyDone.Store(done >= sample && done > len(claims)/2)
		return nil
	})
}

// dropDone reads the bids' fields, and returns the bids that are not done. Where
// most are, as after a reset, this halves the work of Redis.
func (s *Redis) dropDone(ctx context.Context, now instant, bids []bid) ([]bid, error) {
	found, err := s.inspect(ctx, now, spotsOf(bids))
	for i, f := range found {
		bids[i].State = f.state
	}
	return slices.DeleteFunc(bids, func(b bid) bool { return b.State == Done }), err
}

// claimAbsent acquires the fields that are not there, and returns the other bids.
func (s *Redis) claimAbsent(ctx context.Context, now instant, bids []bid) (refused []bid, err error) {
	cmds := make(rueidis.Commands, len(bids), len(bids)+1)
	for i := range bids {
		cmds[i] = s.server.client.B().Hsetnx().Key(bids[i].spot.key).Field(bids[i].spot.field).Value(string(bids[i].value)).Build()
	}
	replies, err := s.server.write(ctx, now, spotsOf(bids), cmds)
	until := now.local.Add(s.cfg.Lease)
	for i := range replies {
		bids[i].State, bids[i].Until = Acquired, until
		if set, _ := replies[i].AsInt64(); set != 1 {
			refused = append(refused, bids[i])
		}
	}
	return refused, err
}

// firstCopies gives, for each spot, the index of the first that equals it.
func firstCopies(spots []spot) []int32 {
	// The hashes are uniform already, which makes this several times cheaper than a map.
	mask := 1<<bits.Len(uint(len(spots)*3/2)) - 1
	memory := make([]int32, len(spots)+mask+1)
	firsts, table := memory[:len(spots)], memory[len(spots):] // of indexes plus one
	for i := range spots {
		at := spots[i].hash & mask
		for table[at] != 0 && (spots[table[at]-1].hash != spots[i].hash || spots[table[at]-1].field != spots[i].field) {
			at = (at + 1) & mask
		}
		table[at] = cmp.Or(table[at], int32(i+1))
		firsts[i] = table[at] - 1
	}
	return firsts
}

// bid is a claim, with its place and what it would write there.
type bid struct {
	*Claim
	spot  *spot
	value value
}

func spotsOf(bids []bid) []spot {
	spots := make([]spot, len(bids))
	for i := range bids {
		spots[i] = *bids[i].spot
	}
	return spots
}

// contest sets the states of bids whose fields were there, taking over those that
// have lapsed or are their own.
func (s *Redis) contest(ctx context.Context, now instant, bids []bid) error {
	if len(bids) == 0 {
		return nil
	}
	found, err := s.inspect(ctx, now, spotsOf(bids))
	if err != nil {
		return err
	}
	var takers []*Claim
	var takeovers []swap
	for i, b := range bids {
		f := found[i]
		b.State = f.state
		if own := f.value.isClaim() && f.value.token() == b.Token; f.state == Absent || f.state == Busy && own {
			takeover := swap{spot: *b.spot, old: string(f.value), new: b.value, orAbsent: true}
			if f.value.isClaim() && !own {
				takeover.notBefore = f.value.leaseEnd().UnixMilli()
			}
			b.State, takers, takeovers = Busy, append(takers, b.Claim), append(takeovers, takeover)
		}
	}
	won, err := s.server.swap(ctx, now, takeovers)
	for i, won := range won {
		if won {
			// It was written after those that were absent, and a sample goes by Until.
			takers[i].State, takers[i].Until = Acquired, takers[i].Until.Add(time.Nanosecond)
		}
	}
	return err
}

// Renew implements [Store].
func (s *Redis) Renew(ctx context.Context, claims []Claim) error {
	renewed := slices.Clone(claims)
	if err := s.renews.do(ctx, renewed); err != nil {
		return err
	}
	if slices.ContainsFunc(renewed, func(c Claim) bool { return c.Until.IsZero() }) {
		return fmt.Errorf("dedup: %w", ErrLeaseLost)
	}
	copy(claims, renewed)
	return nil
}

// renew leaves Until zero in the claims that are lost.
func (s *Redis) renew(ctx context.Context, claims []Claim, _ [][]Claim) error {
	return s.server.call(ctx, "renewing claims", func(ctx context.Context, now instant) error {
		held, err := s.server.swap(ctx, now, s.renewals(claims, now))
		for i := range held {
			if claims[i].Until = now.local.Add(s.cfg.Lease); !held[i] {
				claims[i].Until = time.Time{}
			}
		}
		return err
	})
}

// Release implements [Store].
func (s *Redis) Release(ctx context.Context, claims []Claim) error { return s.releases.do(ctx, claims) }

func (s *Redis) release(ctx context.Context, claims []Claim, _ [][]Claim) error {
	weight := int64(min(len(claims), maxReleasing))
	if err := s.releasing.Acquire(ctx, weight); err != nil {
		return fmt.Errorf("dedup: waiting to release claims: %w", err)
	}
	defer s.releasing.Release(weight)
	return s.server.call(ctx, "releasing claims", func(ctx context.Context, now instant) error {
		swaps := s.renewals(claims, now)
		for i := range swaps {
			swaps[i].new = released
		}
		_, err := s.server.swap(ctx, now, swaps)
		return err
	})
}

// Lookup implements [Store].
func (s *Redis) Lookup(ctx context.Context, key Key) (state State, err error) {
	err = s.server.call(ctx, "looking up an id", func(ctx context.Context, now instant) error {
		found, err := s.inspect(ctx, now, locate(s.prefix, []Claim{{Key: key}}))
		if err == nil {
			state = found[0].state
		}
		return err
	})
	return state, err
}

// Forget implements [Store].
func (s *Redis) Forget(ctx context.Context, key Key) error {
	return s.server.call(ctx, "forgetting an id", func(ctx context.Context, now instant) error {
		// Only what was read is removed, so a repeat of the write spares a later claim.
		spots := locate(s.prefix, []Claim{{Key: key}})
		found, err := s.inspect(ctx, now, spots)
		if err != nil || found[0].value == "" {
			return err
		}
		forget := swap{spot: spots[0], old: string(found[0].value), new: released}
		if found[0].value.isClaim() { // which may be renewed meanwhile
			forget.old = found[0].value.tokenBytes()
		}
		_, err = s.server.swap(ctx, now, []swap{forget})
		return err
	})
}

func (s *Redis) claimValues(claims []Claim, now instant) claimValues {
	return newClaimValues(claims, now.latest.Add(s.cfg.Lease), s.cfg.TTL)
}

// renewals are the swaps that give a new lease to the claims whose tokens still hold.
func (s *Redis) renewals(claims []Claim, now instant) []swap {
	values, swaps := s.claimValues(claims, now), make([]swap, len(claims))
	for i, at := range locate(s.prefix, claims) {
		swaps[i] = swap{spot: at, old: values.at(i).tokenBytes(), new: values.at(i)}
	}
	return swaps
}

type finding struct {
	value value
	state State
}

// inspect reads the state at each spot. The time was taken before the reads, so
// a claim that is found Absent had lapsed before its receipt was looked for.
func (s *Redis) inspect(ctx context.Context, now instant, spots []spot) ([]finding, error) {
	replies, err := s.server.pipeline(ctx, s.server.reads(spots))
	if err != nil {
		return nil, err
	}
	found := make([]finding, len(spots))
	var open []*finding // claims that a receipt may yet show to be done
	for i := range found {
		text, _ := replies[i].ToString() // empty if the field is gone
		f := &found[i]
		switch f.value = value(text); {
		case !f.value.live(now.earliest):
			f.state = Absent
		case !f.value.isClaim() || s.receipts.has(f.value.token()):
			f.state = Done
		default:
			open = append(open, f)
		}
	}
	receipts, err := s.readReceipts(ctx, open)
	if err != nil {
		return nil, err
	}
	for _, f := range open {
		switch token := f.value.token(); {
		case receipts[token.Batch].has(token.Index):
			f.state = Done
		case now.earliest.Before(f.value.leaseEnd()):
			f.state = Busy
		}
	}
	return found, nil
}

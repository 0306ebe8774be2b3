package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/dedup"
)

func init() {
	const singly, aged, keys, agedKeys = "Sluice, batches of one", "Sluice, after three TTLs", "a key per id", "a key per id, after three TTLs"
	bytes := func(name, ours, theirs string) row {
		return row{name: name, ours: ours, theirs: []string{theirs}, target: 3, unit: "bytes/id", lower: true}
	}
	suites = append(suites, suite{
		name: "memory", records: 5_000_000, exact: true,
		contestants: map[string]contestant{
			"Sluice": remembering(sluiceIDs, 1000, 1),
			singly:   remembering(sluiceIDs, 1, 1),
			aged:     remembering(sluiceIDs, 1000, 3),
			keys:     remembering(keyPerID, 1000, 1),
			agedKeys: remembering(keyPerID, 1000, 3),
		},
		rows: []row{bytes("dedup/memory", "Sluice", keys), bytes("dedup/memory-singly", singly, keys), bytes("dedup/memory-aged", aged, agedKeys)},
	})
}

// marker marks the ids from first on as done, and returns how many were new.
type marker func(ctx context.Context, first, count int) (int, error)

// remembering is Redis's memory for each of the trial's ids. With several laps,
// new ids keep coming at the pace that fills one TTL with that many.
func remembering(open func(*trial, time.Duration) (marker, func(), error), batch, laps int) contestant {
	return onScratch(func(ctx context.Context, t *trial) (score, error) {
		ttl, pace := 24*time.Hour, rate.NewLimiter(rate.Inf, 0)
		if laps > 1 {
			ttl = time.Duration(t.records/100_000+1) * time.Second
			pace = rate.NewLimiter(rate.Limit(float64(t.records)/ttl.Seconds()), max(batch, t.records/100))
		}
		before, err := t.redisBytes(ctx)
		if err != nil {
			return 0, err
		}
		mark, closeStore, err := open(t, ttl)
		if err != nil {
			return 0, err
		}
		defer closeStore()
		began, total := time.Now(), laps*t.records
		err = share(max(3, 256/batch), total, batch, func(first, count int) error {
			if err := pace.WaitN(ctx, count); err != nil {
				return err
			}
			if fresh, err := mark(ctx, first, count); err != nil || fresh != count {
				return cmp.Or(err, fmt.Errorf("%d of %d new ids were taken for duplicates", count-fresh, count))
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
		// If the writers fell behind their pace, fewer ids are within the TTL.
		live := float64(total) * min(ttl.Seconds()/time.Since(began).Seconds(), 1)
		after, err := t.redisBytes(ctx)
		if err != nil {
			return 0, err
		}
		if fresh, err := mark(ctx, total-1, 1); err != nil || fresh != 0 {
			return 0, cmp.Or(err, errors.New("the last id was forgotten"))
		}
		return score(float64(after-before) / live), nil
	})
}

func sluiceIDs(t *trial, ttl time.Duration) (marker, func(), error) {
	// A short TTL stands in for a day, so the lease shrinks with it.
	store, err := dedup.NewRedis(t.Redis, dedup.RedisConfig{TTL: ttl, Lease: min(max(ttl/100, time.Second), 15*time.Second)})
	if err != nil {
		return nil, nil, err
	}
	return func(ctx context.Context, first, count int) (int, error) {
		claims, batch := make([]dedup.Claim, count), dedup.NewBatch()
		for i := range claims {
			claims[i] = dedup.Claim{Key: dedup.Key{Scope: "log-events", ID: strconv.Itoa(first + i)}, Token: dedup.Token{Batch: batch, Index: uint16(i)}}
		}
		if err := store.Claim(ctx, claims); err != nil {
			return 0, err
		}
		claims = slices.DeleteFunc(claims, func(c dedup.Claim) bool { return c.State != dedup.Acquired })
		return len(claims), store.Complete(ctx, claims)
	}, store.Close, nil
}

func keyPerID(t *trial, ttl time.Duration) (marker, func(), error) {
	return func(ctx context.Context, first, count int) (int, error) {
		logs := make([]logEvent, count)
		for i := range logs {
			logs[i].ID = first + i
		}
		fresh, err := setAll(ctx, t.Redis, logs, "1", ttl)
		return len(fresh), err
	}, func() {}, nil
}

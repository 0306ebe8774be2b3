package main

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dedup"
)

func init() {
	const bare = "franz-go and one SET NX"
	suites = append(suites, suite{
		name: "latency", records: 10_000,
		contestants: map[string]contestant{"Sluice": onScratch(p99(dedupSluice)), bare: onScratch(p99(dedupFranz))},
		rows:        []row{{name: "latency/p99", ours: "Sluice", theirs: []string{bare}, unit: "ms", lower: true}},
	})
}

// p99 sends a number every millisecond, and times each from its send to its handler.
func p99(read reader) contestant {
	return func(ctx context.Context, t *trial) (_ score, err error) {
		if t.topic, err = t.Topic(ctx, "bench", 3); err != nil {
			return 0, err
		}
		client, err := t.franz(kgo.DefaultProduceTopic(t.topic), kgo.ProducerLinger(0))
		if err != nil {
			return 0, err
		}
		defer client.Close()
		numbers, start, joined := newTally(t.records), time.Now(), make(chan struct{})
		sent, took := make([]atomic.Int64, t.records), make([]time.Duration, t.records)
		var failures firstError
		go func() {
			ticks := time.NewTicker(time.Millisecond)
			defer ticks.Stop()
			for n := range t.records {
				sent[n].Store(int64(time.Since(start)))
				client.Produce(ctx, &kgo.Record{Key: encodeNumber(n), Value: encodeNumber(n)}, func(_ *kgo.Record, err error) { failures.add(err) })
				<-joined
				<-ticks.C
			}
		}()
		err = read(numbers.until(ctx), t, func(n int) {
			if took[n] = time.Since(start) - time.Duration(sent[n].Load()); n == 0 {
				close(joined)
			}
			numbers.add(n)
		})
		if _, err := numbers.score(t.records, errors.Join(err, failures.err())); err != nil {
			return 0, err
		}
		took = took[1:] // the first waited for the group
		slices.Sort(took)
		return score(took[len(took)*99/100].Seconds() * 1000), nil
	}
}

func dedupSluice(ctx context.Context, t *trial, handle func(int)) error {
	store, err := dedup.NewRedis(t.Redis, dedup.RedisConfig{})
	if err != nil {
		return err
	}
	defer store.Close()
	return runSluice(ctx, t, consumer.Config[int]{
		Codec: numberCodec{}, Handler: handling(handle),
		Dedup: consumer.Dedup[int]{Store: store, ID: func(m *consumer.Message[int]) string { return strconv.Itoa(m.Value) }},
	})
}

func dedupFranz(ctx context.Context, t *trial, handle func(int)) error {
	return pollFranz(ctx, t, func(fetches kgo.Fetches) error {
		var logs []logEvent
		fetches.EachRecord(func(r *kgo.Record) { logs = append(logs, logEvent{ID: decodeNumber(r.Value)}) })
		return setNX(context.Background(), t.Redis, logs, handle)
	})
}

// allocating is the allocations that a contestant makes for each record.
func allocating(c contestant) contestant {
	return func(ctx context.Context, t *trial) (score, error) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := c(ctx, t)
		runtime.ReadMemStats(&after)
		return score(after.Mallocs-before.Mallocs) / score(t.records), err
	}
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/dlq"
	"github.com/sluice/sluice/producer"
)

// These rows time the calls that wait for a server.
func init() {
	for callers, records := range map[int]int{1: 5000, 1000: 500_000} {
		duel(fmt.Sprint("send-", callers), records, nil, verified(sendSluice(callers, 1)), "franz-go", verified(sendFranz(callers, 1)))
		duel(fmt.Sprint("do-", callers), max(records, 30_000), nil, calling(callers, doSluice), "claim and complete", calling(callers, doByHand))
	}
	duel("send-batch", 3_000_000, nil, verified(sendSluice(1, 1000)), "franz-go", verified(sendFranz(1, 1000)))
	duel("replay", 500_000, fillLetters, replaySluice, "franz-go copying", replayFranz)
}

// share has some goroutines work through the numbers up to total, step at a time.
func share(callers, total, step int, work func(first, count int) error) error {
	var next atomic.Int64
	var group errgroup.Group
	for range callers {
		group.Go(func() error {
			for {
				first := int(next.Add(int64(step))) - step
				if first >= total {
					return nil
				}
				if err := work(first, min(step, total-first)); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

func sendSluice(callers, batch int) writer {
	return func(ctx context.Context, t *trial, topic string, begin func()) error {
		p, err := producer.New(t.Kafka, producer.Config[int]{Topic: topic, Codec: numberCodec{}})
		if err != nil {
			return err
		}
		begin()
		return errors.Join(share(callers, t.records, batch, func(first, count int) error {
			if batch == 1 {
				_, err := p.Send(ctx, producer.Message[int]{Value: first})
				return err
			}
			messages := make([]producer.Message[int], count)
			for i := range messages {
				messages[i].Value = first + i
			}
			_, err := p.SendBatch(ctx, messages)
			return err
		}), p.Close(ctx))
	}
}

func sendFranz(callers, batch int) writer {
	return func(ctx context.Context, t *trial, topic string, begin func()) error {
		client, err := t.franz(kgo.DefaultProduceTopic(topic))
		if err != nil {
			return err
		}
		defer client.Close()
		if err := client.Ping(ctx); err != nil {
			return err
		}
		begin()
		return share(callers, t.records, batch, func(first, count int) error {
			records := make([]*kgo.Record, count)
			for i := range records {
				records[i] = &kgo.Record{Value: encodeNumber(first + i)}
			}
			return client.ProduceSync(context.Background(), records...).FirstErr()
		})
	}
}

// once returns a function that does the work for an id, unless it has been done.
type once func(ctx context.Context, t *trial, work func(int)) (do func(id int) error, done func(), err error)

func calling(callers int, open once) contestant {
	return onScratch(func(ctx context.Context, t *trial) (score, error) {
		ids := newTally(t.records)
		do, done, err := open(ctx, t, ids.add)
		if err != nil {
			return 0, err
		}
		defer done()
		return ids.score(t.records, share(callers, t.records, 1, func(id, _ int) error { return do(id) }))
	})
}

func doSluice(ctx context.Context, t *trial, work func(int)) (func(int) error, func(), error) {
	store, err := dedup.NewRedis(t.Redis, dedup.RedisConfig{})
	if err != nil {
		return nil, nil, err
	}
	return func(id int) error {
		_, err := dedup.Do(ctx, store, dedup.Key{Scope: "log-events", ID: strconv.Itoa(id)}, func(context.Context) error {
			work(id)
			return nil
		})
		return err
	}, store.Close, nil
}

func doByHand(ctx context.Context, t *trial, work func(int)) (func(int) error, func(), error) {
	return func(id int) error { return claimAndComplete(ctx, t.Redis, []logEvent{{ID: id}}, work) }, func() {}, nil
}

func fillLetters(ctx context.Context, t *trial) (string, error) {
	topic, err := t.Topic(ctx, "dead", 3)
	if err != nil {
		return "", err
	}
	router, err := dlq.NewRouter(t.Kafka, dlq.Config{Topic: topic})
	if err != nil {
		return "", err
	}
	defer router.Close()
	record := sized(200, keyedNumbers(10_000))
	return topic, share(1, t.records, 1000, func(first, count int) (err error) {
		failures := make([]consumer.Failure, count)
		for i := range failures {
			r := record(first + i)
			failures[i] = consumer.Failure{
				Record: sluice.Record{Key: r.Key, Value: r.Value}, Origin: sluice.Position{Topic: "orders", Offset: int64(first + i)},
				Group: "bench", Attempts: 3, Cause: errors.New("the card was declined"),
			}
		}
		for _, result := range router.Route(ctx, failures) {
			err = cmp.Or(err, result.Err)
		}
		return err
	})
}

func replaySluice(ctx context.Context, t *trial) (score, error) {
	admin, err := kadm.NewOptClient(t.Kafka.ClientOptions()...)
	if err != nil {
		return 0, err
	}
	defer admin.Close()
	began, replays := time.Now(), t.topic+".bench.replay"
	_, err = dlq.Replay(ctx, t.Kafka, dlq.ReplayConfig{Topic: t.topic, Filter: dlq.Filter{Group: "bench"}})
	rate := perSecond(t.records, time.Since(began))
	if stopMeasuring(); err == nil {
		t.topic = replays
		_, err = tallied(consumeFranz)(ctx, t)
	}
	_, undeleted := admin.DeleteTopic(context.WithoutCancel(ctx), replays) // or the next round has nothing to do
	return rate, cmp.Or(err, undeleted)
}

func replayFranz(ctx context.Context, t *trial) (score, error) {
	letters := t.topic
	return verified(func(ctx context.Context, t *trial, topic string, begin func()) error {
		begin()
		client, err := t.franz(kgo.ConsumeTopics(letters), kgo.MaxBufferedRecords(100_000))
		if err != nil {
			return err
		}
		defer client.Close()
		var failures firstError
		for copied := 0; copied < t.records && failures.err() == nil; {
			fetches := client.PollFetches(ctx)
			failures.add(fetches.Err())
			for r := range fetches.RecordsAll() {
				client.Produce(ctx, &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value, Headers: r.Headers}, func(_ *kgo.Record, err error) { failures.add(err) })
				copied++
			}
		}
		return errors.Join(client.Flush(ctx), failures.err())
	})(ctx, t)
}

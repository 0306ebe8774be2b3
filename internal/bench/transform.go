package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/transform"
)

func init() {
	suites = append(suites, suite{
		name: "transform", records: 3_000_000,
		fill: fill(3, func(i int) *kgo.Record { return &kgo.Record{Value: encodeNumber(i)} }),
		contestants: map[string]contestant{
			"Sluice":                         copied(transformSluice),
			"franz-go":                       copied(transformFranz(0)),
			"franz-go, 50,000 a transaction": copied(transformFranz(50_000)),
		},
		rows: []row{{name: "wide/transform", ours: "Sluice", theirs: []string{"franz-go", "franz-go, 50,000 a transaction"}}},
	})
}

// copier copies the numbers of one topic to another in transactions. It calls
// begin at the first, and returns when the last is committed.
type copier func(ctx context.Context, t *trial, from, to string, begin func()) error

func copied(run copier) contestant {
	return func(ctx context.Context, t *trial) (score, error) {
		from := t.topic
		return verified(func(ctx context.Context, t *trial, to string, begin func()) error {
			return run(ctx, t, from, to, begin)
		})(ctx, t)
	}
}

func transformSluice(ctx context.Context, t *trial, from, to string, begin func()) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	handled := 0
	tr, err := transform.New(t.Kafka, transform.Config[int, int]{
		Group: t.Name("bench"), Topics: []string{from}, Codec: numberCodec{},
		Output: transform.Output[int]{Topic: to, Codec: numberCodec{}},
		Handler: func(_ context.Context, m *consumer.Message[int]) ([]producer.Message[int], error) {
			if handled++; handled == 1 {
				begin()
			} else if handled == t.records {
				stop()
			}
			return []producer.Message[int]{{Value: m.Value}}, nil
		},
	})
	if err != nil {
		return err
	}
	if err := tr.Run(ctx); err != nil {
		return err
	}
	if written := tr.Stats().Written; written != int64(t.records) {
		return fmt.Errorf("committed %d of %d records", written, t.records)
	}
	return nil
}

// transformFranz makes each poll one transaction, of at most the given size unless that is zero.
func transformFranz(size int) copier {
	return func(ctx context.Context, t *trial, from, to string, begin func()) error {
		session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(t.Kafka.Brokers...),
			kgo.ConsumerGroup(t.Name("bench")), kgo.ConsumeTopics(from), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
			kgo.FetchMaxWait(100*time.Millisecond), kgo.TransactionalID(t.Name("bench")),
			kgo.DefaultProduceTopic(to), kgo.MaxBufferedRecords(100_000))
		if err != nil {
			return err
		}
		defer session.Close()
		if _, _, err := session.Client().ProducerID(ctx); err != nil {
			return err
		}
		var failures firstError
		done := func(_ *kgo.Record, err error) { failures.add(err) }
		for written := 0; written < t.records; {
			fetches := session.PollRecords(ctx, size)
			if written == 0 {
				begin()
			}
			if err := errors.Join(fetches.Err(), session.Begin()); err != nil {
				return err
			}
			for r := range fetches.RecordsAll() {
				session.Produce(context.Background(), &kgo.Record{Value: encodeNumber(decodeNumber(r.Value))}, done)
			}
			if err := errors.Join(session.Client().Flush(ctx), failures.err()); err != nil {
				return err
			}
			committed, err := session.End(ctx, kgo.TryCommit)
			if err != nil {
				return err
			}
			if committed {
				written += fetches.NumRecords()
			}
		}
		return nil
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dlq"
)

// duel adds a wide row of two contestants.
func duel(name string, records int, fill filler, ours contestant, peer string, theirs contestant) {
	suites = append(suites, suite{
		name: name, records: records, fill: fill,
		contestants: map[string]contestant{"Sluice": ours, peer: theirs},
		rows:        []row{{name: "wide/" + name, ours: "Sluice", theirs: []string{peer}}},
	})
}

// These rows vary one thing each. The bare loop that they are held against runs
// one record at a time and keeps no promise, so it is a limit and not a rival.
func init() {
	bare := func(name string, records int, fill filler, ours reader) {
		duel(name, records, fill, tallied(ours), "franz-go", tallied(consumeFranz))
	}
	inOrder, byKey := consumeSluice(consumer.ByPartition), consumeSluice(consumer.ByKey)
	bare("size-10B", 5_000_000, fill(3, sized(10, keyedNumbers(10_000))), inOrder)
	bare("size-1KB", 1_000_000, fill(3, sized(1000, keyedNumbers(10_000))), inOrder)
	bare("size-500KB", 2000, fill(3, sized(500_000, keyedNumbers(10_000))), inOrder)
	for _, n := range []int{1, 30, 300} {
		bare(fmt.Sprint("partitions-", n), 3_000_000, fill(n, sized(100, keyedNumbers(100_000))), inOrder)
	}
	for _, n := range []int{1, 10_000, 100_000, 1 << 40} {
		name := strings.Replace(fmt.Sprint("keys-", n), fmt.Sprint(1<<40), "distinct", 1)
		bare(name, 3_000_000, fill(3, sized(100, keyedNumbers(n))), byKey)
	}
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 1e6)
	bare("keys-zipf", 3_000_000, fill(3, sized(100, func(i int) *kgo.Record {
		return &kgo.Record{Key: encodeNumber(int(zipf.Uint64())), Value: encodeNumber(i)}
	})), byKey)
	usual := func() filler { return fill(3, sized(100, keyedNumbers(10_000))) }
	bare("unordered", 3_000_000, usual(), consumeSluice(consumer.Unordered))
	bare("batch", 3_000_000, usual(), consumeBatches)
	bare("backlog-x10", 30_000_000, usual(), byKey)
	bare("failures-retried", 1_000_000, usual(), consumeFailing(errors.New("once")))
	bare("failures-routed", 1_000_000, usual(), consumeFailing(sluice.Permanent(errors.New("always"))))

	for name, logs := range map[string]logStream{
		"duplicates-0":         {partitions: 3},
		"duplicates-90":        {partitions: 3, duplicates: 90},
		"duplicates-scattered": {partitions: 3, duplicates: 10, recent: 1000, keyless: true},
		"duplicates-by-key":    {partitions: 3, duplicates: 10, order: consumer.ByKey},
	} {
		suites = append(suites, logs.suite(name, 2_000_000, row{name: "wide/" + name, ours: "Sluice", theirs: []string{safe}}))
	}

	field := func(i int) *descriptorpb.FieldDescriptorProto {
		return &descriptorpb.FieldDescriptorProto{Number: proto.Int32(int32(i)), Name: proto.String("created_at"), TypeName: proto.String(".google.protobuf.Timestamp")}
	}
	number := func(f *descriptorpb.FieldDescriptorProto) int { return int(f.GetNumber()) }
	decoding("codec-proto", codec.Proto[*descriptorpb.FieldDescriptorProto](), field, number)
	decoding("codec-protojson", codec.ProtoJSON[*descriptorpb.FieldDescriptorProto](), field, number)
	decoding("codec-json", codec.JSON[logEvent](), func(i int) logEvent { return logEvent{ID: i, Content: "started", Level: "INFO"} }, func(l logEvent) int { return l.ID })
}

// sized pads values to a size, with bytes that compress to about half.
func sized(size int, record func(int) *kgo.Record) func(int) *kgo.Record {
	random := rand.NewChaCha8([32]byte{})
	return func(i int) *kgo.Record {
		r := record(i)
		r.Value = append(r.Value, make([]byte, size-len(r.Value))...)
		_, _ = random.Read(r.Value[8 : 4+size/2]) // never fails
		return r
	}
}

func consumeBatches(ctx context.Context, t *trial, handle func(int)) error {
	return runSluice(ctx, t, consumer.Config[int]{Codec: numberCodec{}, Batch: consumer.Batch[int]{
		Handler: func(_ context.Context, batch []*consumer.Message[int]) error {
			for _, m := range batch {
				handle(m.Value)
			}
			return nil
		},
	}})
}

// consumeFailing fails the first attempt of one record in a hundred, in key order.
func consumeFailing(failure error) reader {
	return func(ctx context.Context, t *trial, handle func(int)) error {
		dead, err := t.Topic(ctx, "dead", 3)
		if err != nil {
			return err
		}
		router, err := dlq.NewRouter(t.Kafka, dlq.Config{Topic: dead})
		if err != nil {
			return err
		}
		defer router.Close()
		return runSluice(ctx, t, consumer.Config[int]{
			Codec: numberCodec{}, Order: consumer.ByKey, Router: router,
			Handler: func(_ context.Context, m *consumer.Message[int]) error {
				fails := m.Value%100 == 0 && m.Attempt == 1
				if !fails || sluice.IsPermanent(failure) {
					handle(m.Value)
				}
				if fails {
					return failure
				}
				return nil
			},
		})
	}
}

// decoding adds a row in which both sides use one codec.
func decoding[T any](name string, c codec.Codec[T], value func(int) T, number func(T) int) {
	encoded := func(i int) *kgo.Record {
		var r sluice.Record
		_ = c.Encode(context.Background(), &r, value(i)) // the tally would miss the record
		return &kgo.Record{Value: r.Value}
	}
	duel(name, 2_000_000, fill(3, encoded), tallied(func(ctx context.Context, t *trial, handle func(int)) error {
		return runSluice(ctx, t, consumer.Config[T]{Codec: c, Handler: func(_ context.Context, m *consumer.Message[T]) error {
			handle(number(m.Value))
			return nil
		}})
	}), "franz-go", tallied(func(ctx context.Context, t *trial, handle func(int)) error {
		var raw sluice.Record
		var v, zero T
		return pollFranz(ctx, t, func(fetches kgo.Fetches) error {
			for r := range fetches.RecordsAll() {
				raw.Value, v = r.Value, zero
				if err := c.Decode(ctx, &raw, &v); err != nil {
					return err
				}
				handle(number(v))
			}
			return nil
		})
	}))
}

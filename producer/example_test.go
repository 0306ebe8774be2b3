package producer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/sluicetest"
)

type Order struct {
	Customer string  `json:"customer"`
	Amount   float64 `json:"amount"`
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return v
}

func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	env := must(sluicetest.Start())
	defer env.Close()
	kafka, topic := env.Kafka, must(env.Topic(ctx, "orders", 3))

	p, err := producer.New(kafka, producer.Config[Order]{Topic: topic, Codec: codec.JSON[Order]()})
	if err != nil {
		log.Panic(err)
	}
	defer p.Close(ctx)

	at, err := p.Send(ctx, producer.Message[Order]{
		ID:    "order-1001",
		Key:   []byte("ada"),
		Value: Order{Customer: "ada", Amount: 12.5},
	})
	fmt.Println(at.Offset, err)
	// Output: 0 <nil>
}

func ExampleProducer_SendBatch() {
	ctx := context.Background()
	env := must(sluicetest.Start())
	defer env.Close()
	p := must(producer.New(env.Kafka, producer.Config[string]{Topic: must(env.Topic(ctx, "notes", 1)), Codec: codec.String()}))
	defer p.Close(ctx)
	messages := []producer.Message[string]{{Value: "a"}, {Topic: "not a topic", Value: "b"}, {Value: "c"}}

	positions, err := p.SendBatch(ctx, messages)
	if failed, ok := errors.AsType[producer.BatchError](err); ok {
		for i := range messages {
			switch err := failed[i]; {
			case err == nil:
				fmt.Println(i, "is at offset", positions[i].Offset)
			case sluice.IsPermanent(err):
				fmt.Println(i, "can never be written")
			default:
				fmt.Println(i, "can be sent again")
			}
		}
	}
	// Output:
	// 0 is at offset 0
	// 1 can never be written
	// 2 is at offset 1
}

func ExampleProducer_SendAsync() {
	ctx := context.Background()
	env := must(sluicetest.Start())
	defer env.Close()
	p := must(producer.New(env.Kafka, producer.Config[int]{Topic: must(env.Topic(ctx, "numbers", 1)), Codec: codec.JSON[int]()}))
	defer p.Close(ctx)

	for n := range 3 {
		p.SendAsync(ctx, producer.Message[int]{Value: n}, func(at sluice.Position, err error) {
			fmt.Println(n, at.Offset, err)
		})
	}
	if err := p.Flush(ctx); err != nil {
		log.Panic(err)
	}
	// Output:
	// 0 0 <nil>
	// 1 1 <nil>
	// 2 2 <nil>
}

func ExamplePartitionBy() {
	ctx := context.Background()
	env := must(sluicetest.Start())
	defer env.Close()

	urgentFirst := producer.PartitionBy(func(r *sluice.Record, partitions int) int {
		if _, urgent := r.Headers.Get("urgent"); urgent {
			return 0
		}
		return partitions - 1
	})

	p := must(producer.New(env.Kafka, producer.Config[string]{
		Topic: must(env.Topic(ctx, "jobs", 2)), Codec: codec.String(), Partitioner: urgentFirst,
	}))
	defer p.Close(ctx)
	positions := must(p.SendBatch(ctx, []producer.Message[string]{{}, {Headers: sluice.Headers{{Key: "urgent"}}}}))
	fmt.Println(positions[0].Partition, positions[1].Partition)
	// Output: 1 0
}

func ExampleTransactional() {
	ctx := context.Background()
	env := must(sluicetest.Start())
	defer env.Close()
	kafka, id := env.Kafka, env.Name("checkout")
	billing, shipping := must(env.Topic(ctx, "billing", 1)), must(env.Topic(ctx, "shipping", 1))
	order := Order{Customer: "ada", Amount: 12.5}

	tx, err := producer.NewTransactional(kafka, producer.Config[Order]{TransactionalID: id, Codec: codec.JSON[Order]()})
	if err != nil {
		log.Panic(err)
	}
	defer tx.Close(ctx)

	positions, err := tx.SendBatch(ctx, []producer.Message[Order]{
		{Topic: billing, Value: order},
		{Topic: shipping, Value: order},
	})
	fmt.Println(len(positions), err)
	// Output: 2 <nil>
}

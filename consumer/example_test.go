package consumer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/sluicetest"
)

type Order struct {
	ID     string
	Amount int
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return v
}

// ordersTopic starts in-process servers with a topic that holds the orders.
func ordersTopic(ctx context.Context, orders ...Order) (*sluicetest.Env, string) {
	env := must(sluicetest.Start())
	topic := must(env.Topic(ctx, "orders", 1))
	p := must(producer.New(env.Kafka, producer.Config[Order]{Topic: topic, Codec: codec.JSON[Order]()}))
	defer p.Close(ctx)
	for _, order := range orders {
		must(p.Send(ctx, producer.Message[Order]{ID: order.ID, Value: order}))
	}
	return env, topic
}

// stopWhenCaughtUp returns a context that ends once the group has finished the topic.
func stopWhenCaughtUp(env *sluicetest.Env, group, topic string) context.Context {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		must(0, env.WaitCaughtUp(ctx, group, topic))
	}()
	return ctx
}

func Example() {
	env, topic := ordersTopic(context.Background(), Order{"a", 10}, Order{"b", 20}, Order{"a", 10})
	defer env.Close()
	kafka, group := env.Kafka, env.Name("billing")
	ctx := stopWhenCaughtUp(env, group, topic)
	store := must(dedup.NewMemory(dedup.MemoryConfig{}))

	c, err := consumer.New(kafka, consumer.Config[Order]{
		Group:  group,
		Topics: []string{topic},
		Codec:  codec.JSON[Order](),
		Dedup:  consumer.Dedup[Order]{Store: store},
		Handler: func(_ context.Context, m *consumer.Message[Order]) error {
			fmt.Println("billing order", m.ID, "for", m.Value.Amount)
			return nil
		},
	})
	if err != nil {
		log.Panic(err)
	}
	if err := c.Run(ctx); err != nil { // blocks until ctx ends
		log.Panic(err)
	}
	fmt.Println("duplicates:", c.Stats().Duplicates)
	// Output:
	// billing order a for 10
	// billing order b for 20
	// duplicates: 1
}

func ExampleBatchError() {
	insert := func(_ context.Context, batch []*consumer.Message[Order]) error {
		failed := consumer.BatchError{}
		for i, m := range batch {
			if m.Value.Amount < 0 {
				failed[i] = sluice.Permanent(fmt.Errorf("order %s has a negative amount", m.ID))
			}
		}
		if len(failed) > 0 {
			return failed
		}
		return nil
	}

	// A Message is a plain struct, so a handler can be tested without Kafka.
	fmt.Println(insert(context.Background(), []*consumer.Message[Order]{
		{ID: "a", Value: Order{Amount: 10}},
		{ID: "b", Value: Order{Amount: -1}},
	}))
	// Output: 1 of a batch's records failed, first at index 1: order b has a negative amount
}

func ExampleReset() {
	ctx := context.Background()
	env, topic := ordersTopic(ctx, Order{"a", 10}, Order{"b", 20})
	defer env.Close()

	moves, err := consumer.Reset(ctx, env.Kafka, consumer.ResetConfig{
		Group:  env.Name("billing"),
		Topics: []string{topic},
		To:     consumer.Latest(),
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("partition", moves[0].Partition, "skips", moves[0].Behind(), "records, to offset", moves[0].To)
	// Output: partition 0 skips 2 records, to offset 2
}

// Command quickstart is the program in Sluice's README.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/dlq"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/sluicetest"
)

type order struct{ Amount int }

func main() {
	ctx, stop := context.WithCancel(context.Background())
	env := must(sluicetest.Start()) // Kafka and Redis in process; a service has its own
	defer env.Close()
	kafka, group, topic := env.Kafka, env.Name("billing"), must(env.Topic(ctx, "orders", 3))

	p := must(producer.New(kafka, producer.Config[order]{Topic: topic, Codec: codec.JSON[order]()}))
	defer p.Close(context.Background())
	for _, id := range []string{"order-1", "order-2", "order-1"} { // the third is a resend
		must(p.Send(ctx, producer.Message[order]{ID: id, Key: []byte("ada"), Value: order{Amount: 25}}))
	}

	store := must(dedup.NewRedis(env.Redis, dedup.RedisConfig{}))
	defer store.Close()
	router := must(dlq.NewRouter(kafka, dlq.Config{Topic: topic + "-dlq"}))
	defer router.Close()
	check(router.CreateTopics(ctx, group, topic))

	c := must(consumer.New(kafka, consumer.Config[order]{
		Group:  group,
		Topics: []string{topic},
		Codec:  codec.JSON[order](),
		Order:  consumer.ByKey,
		Dedup:  consumer.Dedup[order]{Store: store},
		Router: router,
		Handler: func(_ context.Context, m *consumer.Message[order]) error {
			fmt.Println("billing", m.ID, "for", m.Value.Amount) // once for each id
			return nil
		},
	}))
	go func() { check(env.WaitCaughtUp(ctx, group, topic)); stop() }() // a service stops on a signal
	check(c.Run(ctx))
}

func must[T any](v T, err error) T { check(err); return v }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

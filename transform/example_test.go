package transform_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/sluicetest"
	"github.com/sluice/sluice/transform"
)

type Order struct{ Items, Price int }

type Invoice struct{ Total int }

func invoice(_ context.Context, m *consumer.Message[Order]) ([]producer.Message[Invoice], error) {
	if m.Value.Items <= 0 {
		return nil, sluice.Permanent(errors.New("an order needs items"))
	}
	return []producer.Message[Invoice]{{Key: m.Key, Value: Invoice{Total: m.Value.Items * m.Value.Price}}}, nil
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	env := must(sluicetest.Start())
	defer env.Close()
	kafka, group := env.Kafka, env.Name("invoicing")
	kafka.Logger = slog.New(slog.DiscardHandler)
	orders, invoices, dead := must(env.Topic(ctx, "orders", 1)), must(env.Topic(ctx, "invoices", 1)), must(env.Topic(ctx, "dead", 1))

	p := must(producer.New(kafka, producer.Config[Order]{Topic: orders, Codec: codec.JSON[Order]()}))
	must(p.SendBatch(ctx, []producer.Message[Order]{{Value: Order{2, 30}}, {Value: Order{0, 10}}, {Value: Order{1, 5}}}))
	check(p.Close(ctx))

	t, err := transform.New(kafka, transform.Config[Order, Invoice]{
		Group:       group,
		Topics:      []string{orders},
		Codec:       codec.JSON[Order](),
		Handler:     invoice,
		Output:      transform.Output[Invoice]{Topic: invoices, Codec: codec.JSON[Invoice]()},
		DeadLetters: dead,
	})
	check(err)
	go func() {
		check(env.WaitCaughtUp(ctx, group, orders))
		stop()
	}()
	check(t.Run(ctx))

	stats := t.Stats()
	fmt.Println(stats.Written, "invoices and", stats.DeadLettered, "dead letter")
	// Output: 2 invoices and 1 dead letter
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

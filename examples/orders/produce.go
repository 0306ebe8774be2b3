package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/producer"
)

// Order is the value of a record, and its ID is the key.
type Order struct {
	ID       string      `json:"id"`
	Customer string      `json:"customer"`
	Amount   json.Number `json:"amount"` // exact, as a float64 would not be
	Time     time.Time   `json:"time"`
}

func sampleOrders() (orders []Order) {
	customers := []string{"ada", "grace", "linus"}
	for n := 1; n <= 10; n++ {
		orders = append(orders, Order{
			ID:       fmt.Sprintf("order-%d", n),
			Customer: customers[n%len(customers)],
			Amount:   json.Number(fmt.Sprintf("%d.99", 10*n)),
			Time:     time.Now().UTC().Truncate(time.Second),
		})
	}
	return orders
}

func produce(ctx context.Context, c *config, orders []Order) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	p, err := producer.New(c.kafka, producer.Config[Order]{
		Topic: c.topic,
		Codec: codec.JSON[Order](),
		// A key goes to the partition that Python's confluent-kafka and kcat
		// would choose. Leave this out to agree with Java instead.
		Partitioner: producer.Librdkafka(),
	})
	if err != nil {
		return err
	}

	var failures []error // callbacks run one at a time, and before Close returns
	for _, order := range orders {
		m := producer.Message[Order]{Key: []byte(order.ID), Value: order}
		p.SendAsync(ctx, m, func(at sluice.Position, err error) {
			if err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", order.ID, err))
				return
			}
			fmt.Printf("delivered key=%s topic=%s partition=%d offset=%d\n", order.ID, at.Topic, at.Partition, at.Offset)
		})
	}
	if err := p.Close(ctx); err != nil {
		return err
	}
	return errors.Join(failures...)
}

// Command transform turns orders into invoices and shipments exactly once, and
// is stopped and restarted halfway to show it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dlq"
	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/transform"
)

const usage = `Usage: transform [flags]

Turns each order into an invoice and a shipment, in Kafka transactions. The
transformer is stopped halfway and another takes over. One order is invalid, and
becomes a dead letter. The committed outputs are then read back and counted.

Kafka runs in process unless -config or KAFKA_BOOTSTRAP_SERVERS names a real one.
The topics have a random suffix, and are deleted at the end.
`

func main() { demo.Main(usage, demo.Commands{"": run}) }

type order struct{ Number, Items, Price int }

// note is an invoice or a shipment.
type note struct{ Order, Total, Items int }

type pipeline struct {
	kafka                             sluice.Config
	group                             string
	orders, invoices, shipments, dead string
}

// split is the handler. Its two outputs and the order's offset commit together.
func (p pipeline) split(_ context.Context, m *consumer.Message[order]) ([]producer.Message[note], error) {
	o := m.Value
	if o.Items <= 0 {
		return nil, sluice.Permanent(errors.New("an order needs items"))
	}
	return []producer.Message[note]{
		{Topic: p.invoices, Key: m.Key, Value: note{Order: o.Number, Total: o.Items * o.Price}},
		{Topic: p.shipments, Key: m.Key, Value: note{Order: o.Number, Items: o.Items}},
	}, nil
}

func run(ctx context.Context, flags *flag.FlagSet, args []string) error {
	file := flags.String("config", "", "read the connection from this client.properties `file`")
	count := flags.Int("orders", 1000, "the number of orders, from 2 to 1,000,000")
	demo.Parse(flags, args)
	if *count < 2 || *count > 1e6 {
		return errors.New("-orders must be from 2 to 1,000,000")
	}
	kafka, stopKafka, err := demo.ScratchKafka(*file)
	if err != nil {
		return err
	}
	defer stopKafka()
	name := demo.Unique("shop")
	p := pipeline{kafka, name, name + "-orders", name + "-invoices", name + "-shipments", name + "-dead"}
	for _, topic := range []string{p.orders, p.invoices, p.shipments, p.dead} {
		if err := demo.CreateTopic(ctx, kafka, topic, 3); err != nil {
			return err
		}
		defer demo.DeleteTopics(kafka, topic)
	}

	if err := p.send(ctx, *count); err != nil {
		return err
	}
	left := *count
	for share := left / 2; left > 0; share = left {
		stats, err := p.transform(ctx, share)
		if err != nil {
			return err
		}
		done := int(stats.Handled + stats.DeadLettered)
		fmt.Printf("a transformer committed %d orders and stopped\n", done)
		left -= done
	}
	return p.report(ctx, *count-1)
}

// send writes the orders, of which the second has no items.
func (p pipeline) send(ctx context.Context, count int) error {
	orders, err := producer.New(p.kafka, producer.Config[order]{Topic: p.orders, Codec: codec.JSON[order]()})
	if err != nil {
		return err
	}
	for n := 1; n <= count && ctx.Err() == nil; n++ {
		o := order{Number: n, Items: 1 + n%3, Price: 250}
		if n == 2 {
			o.Items = 0
		}
		orders.SendAsync(ctx, producer.Message[order]{Key: []byte(strconv.Itoa(n)), Value: o}, nil)
	}
	return orders.Close(ctx)
}

// transform runs a member of the group until its handler has been called the given number of times.
func (p pipeline) transform(ctx context.Context, calls int) (transform.Stats, error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	t, err := transform.New(p.kafka, transform.Config[order, note]{
		Group:       p.group,
		Topics:      []string{p.orders},
		Codec:       codec.JSON[order](),
		Output:      transform.Output[note]{Codec: codec.JSON[note]()},
		DeadLetters: p.dead,
		Handler: func(ctx context.Context, m *consumer.Message[order]) ([]producer.Message[note], error) {
			if calls--; calls == 0 {
				stop()
			}
			return p.split(ctx, m)
		},
	})
	if err != nil {
		return transform.Stats{}, err
	}
	err = errors.Join(t.Run(running), ctx.Err())
	return t.Stats(), err
}

// report reads the committed outputs, of which there should be want in each topic.
func (p pipeline) report(ctx context.Context, want int) error {
	for _, output := range []struct{ name, topic string }{{"invoices", p.invoices}, {"shipments", p.shipments}} {
		notes, orders, err := p.count(ctx, output.topic, want)
		if err != nil {
			return err
		}
		fmt.Printf("%d %s for %d orders\n", notes, output.name, orders)
	}
	for l, err := range dlq.Read(ctx, p.kafka, p.dead, dlq.Filter{}) {
		if err != nil {
			return err
		}
		fmt.Printf("dead letter: order %s: %s\n", demo.Escape(l.Record.Key), demo.Escape(l.Cause))
	}
	return nil
}

// count reads a topic until it has seen the notes of so many different orders.
func (p pipeline) count(ctx context.Context, topic string, want int) (notes, orders int, err error) {
	running, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	seen := map[int]bool{}
	c, err := consumer.New(p.kafka, consumer.Config[note]{
		Group: topic, Topics: []string{topic}, Codec: codec.JSON[note](), Concurrency: 1,
		Handler: func(_ context.Context, m *consumer.Message[note]) error {
			if notes, seen[m.Value.Order] = notes+1, true; len(seen) == want {
				stop()
			}
			return nil
		},
	})
	if err != nil {
		return 0, 0, err
	}
	err = errors.Join(c.Run(running), ctx.Err())
	return notes, len(seen), err
}

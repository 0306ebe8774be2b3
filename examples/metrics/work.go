package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/dlq"
	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/exchange"
	"github.com/sluice/sluice/otelsluice"
	"github.com/sluice/sluice/producer"
)

// work gives every metric something to show, until ctx ends.
func work(ctx context.Context, telemetry *otelsluice.Telemetry, file string, every time.Duration) (err error) {
	kafka, stopKafka, err := demo.ScratchKafka(file)
	if err != nil {
		return err
	}
	defer stopKafka()
	// The failures are deliberate, so their warnings are left out.
	kafka.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	name := demo.Unique("payments")
	for _, topic := range []string{name, name + "-dead"} {
		if err := demo.CreateTopic(ctx, kafka, topic, 2); err != nil {
			return err
		}
		defer demo.DeleteTopics(kafka, topic)
	}

	redis, stopRedis, err := demo.ScratchRedis()
	if err != nil {
		return err
	}
	defer stopRedis()
	broker, err := exchange.New(redis, exchange.Config{Namespace: name})
	if err != nil {
		return err
	}
	receipts, err := broker.CreateQueue(ctx, exchange.QueueConfig{Name: "receipts", MaxLength: 1000})
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := demo.Grace(ctx)
		defer cancel()
		err = errors.Join(err, broker.DeleteQueue(ctx, receipts.Name()))
	}()
	watch, err := telemetry.WatchQueues(broker)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, watch.Unregister()) }()

	tasks, running := errgroup.WithContext(ctx)
	tasks.Go(func() error { return pay(running, telemetry, kafka, name, every) })
	tasks.Go(func() error { return settle(running, telemetry, kafka, name, receipts) })
	return tasks.Wait()
}

// pay sends numbered payments, and every fifth one twice.
func pay(ctx context.Context, telemetry *otelsluice.Telemetry, kafka sluice.Config, topic string, every time.Duration) error {
	p, err := producer.New(kafka, producer.Config[int]{Topic: topic, Codec: codec.JSON[int](), OnSend: telemetry.OnSend})
	if err != nil {
		return err
	}
	sending, cancel := demo.Grace(ctx)
	defer cancel()
	for n, ticks := 1, time.Tick(every); ; n++ {
		id := fmt.Sprint("payment-", n)
		payment := producer.Message[int]{ID: id, Key: []byte(id), Value: n}
		if p.SendAsync(sending, payment, nil); n%5 == 0 {
			p.SendAsync(sending, payment, nil)
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return p.Close(sending)
		}
	}
}

func settle(ctx context.Context, telemetry *otelsluice.Telemetry, kafka sluice.Config, topic string, receipts *exchange.Queue) error {
	store, err := dedup.NewMemory(dedup.MemoryConfig{})
	if err != nil {
		return err
	}
	router, err := dlq.NewRouter(kafka, dlq.Config{Topic: topic + "-dead"})
	if err != nil {
		return err
	}
	defer router.Close()
	c, err := otelsluice.NewConsumer(telemetry, kafka, consumer.Config[int]{
		Group: topic, Topics: []string{topic}, Codec: codec.JSON[int](),
		Dedup: consumer.Dedup[int]{Store: store}, Router: router,
		Handler: func(ctx context.Context, m *consumer.Message[int]) error {
			switch {
			case m.Value%11 == 0:
				return sluice.Permanent(errors.New("the card is not valid"))
			case m.Value%7 == 0 && m.Attempt == 1:
				return errors.New("the bank is busy")
			}
			err := receipts.Send(ctx, exchange.Message{ID: m.ID})
			if errors.Is(err, exchange.ErrFull) { // nobody reads them
				_, err = receipts.Purge(ctx)
			}
			return err
		},
	})
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

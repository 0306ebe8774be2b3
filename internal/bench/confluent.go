//go:build cgo

package main

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
)

func consumeConfluent(ctx context.Context, t *trial, handle func(int)) error {
	c, err := kafka.NewConsumer(&kafka.ConfigMap{
		"bootstrap.servers": t.bootstrap(), "group.id": t.Name("bench"), "auto.offset.reset": "earliest",
		"fetch.wait.max.ms": 100, "queued.min.messages": 1_000_000,
		"fetch.queue.backoff.ms": 10, // the default second would idle it whenever its queue fills
	})
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.Subscribe(t.topic, nil); err != nil {
		return err
	}
	for ctx.Err() == nil {
		switch event := c.Poll(100).(type) {
		case *kafka.Message:
			handle(decodeNumber(event.Value))
		case kafka.Error:
			return event
		}
	}
	return nil
}

func produceConfluent(t *trial, topic string, begin func()) error {
	p, err := kafka.NewProducer(&kafka.ConfigMap{
		"bootstrap.servers": t.bootstrap(), "enable.idempotence": true, "acks": "all", "compression.type": "snappy",
		"linger.ms": 10, "batch.num.messages": 100_000, "queue.buffering.max.messages": 1_000_000,
		"go.delivery.report.fields": "none",
	})
	if err != nil {
		return err
	}
	defer p.Close()
	if _, err := p.GetMetadata(&topic, false, 5000); err != nil {
		return err
	}
	var failures firstError
	go func() {
		for event := range p.Events() {
			if m, ok := event.(*kafka.Message); ok {
				failures.add(m.TopicPartition.Error)
			}
		}
	}()
	begin()
	m := kafka.Message{TopicPartition: kafka.TopicPartition{Topic: &topic, Partition: kafka.PartitionAny}}
	for n := 0; n < t.records; {
		m.Value = encodeNumber(n)
		if err := p.Produce(&m, nil); err == nil {
			n++
		} else if full, ok := errors.AsType[kafka.Error](err); ok && full.Code() == kafka.ErrQueueFull {
			time.Sleep(time.Millisecond)
		} else {
			return err
		}
	}
	for p.Flush(5) > 0 && failures.err() == nil {
		runtime.Gosched()
	}
	return failures.err()
}

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/producer"
)

// decimal is a codec of one's own: it stores a number as its digits.
type decimal struct{}

func (decimal) Encode(_ context.Context, r *sluice.Record, n int64) error {
	r.Value = strconv.AppendInt(nil, n, 10)
	return nil
}

func (decimal) Decode(_ context.Context, r *sluice.Record, n *int64) (err error) {
	*n, err = strconv.ParseInt(string(r.Value), 10, 64)
	return err
}

// inTurn deals the numbers out like cards. It goes by the number and keeps no
// counter, since it is asked again about a record that has to be sent again.
func inTurn(r *sluice.Record, partitions int) int {
	n, _ := strconv.ParseInt(string(r.Value), 10, 64) // decimal wrote it
	return int(n % int64(partitions))
}

// publish writes the numbers below o.events, or stops after a batch once ctx has ended.
func publish(ctx context.Context, o *options, written *meter) (err error) {
	p, err := producer.New(o.kafka, producer.Config[int64]{
		Topic:       o.topic,
		Codec:       decimal{},
		Partitioner: producer.PartitionBy(inTurn),
	})
	if err != nil {
		return err
	}
	grace, cancel := demo.Grace(ctx)
	defer cancel()
	defer func() { err = errors.Join(err, p.Close(grace)) }()

	written.start()
	defer written.stop()
	var batch []producer.Message[int64]
	for next := int64(0); next < o.events && ctx.Err() == nil; {
		for batch = batch[:0]; len(batch) < o.batchSize && next < o.events; next++ {
			batch = append(batch, producer.Message[int64]{Value: next})
		}
		if _, err := p.SendBatch(grace, batch); err != nil {
			return fmt.Errorf("writing %d to %d: %w", batch[0].Value, next-1, err)
		}
		written.count.Add(int64(len(batch)))
	}
	return nil
}

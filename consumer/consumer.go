package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/schedule"
)

// Consumer is one member of a consumer group. Its methods may be called from any
// goroutine, handlers included, before, during and after Run.
type Consumer struct {
	kafka  sluice.Config
	engine *engine
	ran    atomic.Bool
}

// New checks the configuration. Nothing connects until [Consumer.Run].
func New[T any](kafka sluice.Config, cfg Config[T]) (*Consumer, error) {
	e, err := cfg.engine(kafka)
	if err != nil {
		return nil, err
	}
	return &Consumer{kafka: kafka, engine: e}, nil
}

func (c Config[T]) engine(connection sluice.Config) (*engine, error) {
	if err := kafka.Validate(connection); err != nil {
		return nil, err
	}
	s, err := c.check()
	if err != nil {
		return nil, err
	}
	e := newEngine(s, kafka.Logger(connection).With("group", c.Group))
	e.typed = newTyped(e, c)
	for _, position := range c.Skip {
		e.skips[position] = true
	}
	return e, nil
}

// Run joins the group and handles records until ctx ends. It then lets running
// handlers finish, commits, leaves the group and returns nil. It can be called once.
//
// It returns an error within seconds if a server cannot be reached or a topic
// is missing at the start, or if the group refuses this member. Later outages
// are waited out. An error after ctx ends names what will be handled again
// because a handler did not return or the last commit failed.
func (c *Consumer) Run(ctx context.Context) error {
	if c.ran.Swap(true) {
		return errors.New("consumer: Run was called twice")
	}
	if err := c.engine.run(ctx, c.kafka); err != nil {
		return fmt.Errorf("consumer: group %q: %w", c.engine.group, err)
	}
	return nil
}

// Pause lets no further record start until [Consumer.Resume]. Running handlers
// finish, and the consumer keeps its partitions.
func (c *Consumer) Pause() {
	e := c.engine
	e.mu.Lock()
	defer e.unlock()
	e.paused = true
	e.cutAll()
}

// Resume undoes [Consumer.Pause].
func (c *Consumer) Resume() {
	e := c.engine
	e.mu.Lock()
	defer e.unlock()
	e.paused = false
	e.wake()
}

// Skip finishes a record without handling it. The skip is logged, and the record
// goes to the dead letters if there is a Router and it fits. If its handler is
// running, that is cancelled first.
//
// Only this Consumer knows of the skip, which takes effect whenever it holds the
// record. It is safe to give the position to every member of the group.
func (c *Consumer) Skip(position sluice.Position) {
	e := c.engine
	e.mu.Lock()
	defer e.unlock()
	e.skips[position] = true
	p := e.partitions[topicPartition{position.Topic, position.Partition}]
	if p == nil || position.Offset < p.tracker.Commit().Offset {
		return
	}
	p.skips[position.Offset] = true
	wanted := func(r record) bool { return r.chunk.partition == p && r.offset() == position.Offset }
	e.interrupt(wanted, ErrSkipped)
	e.lanes.WakeIf(p.queue, func(head schedule.Item[*chunk]) bool { return wanted(recordOf(head)) })
	for _, r := range e.routing {
		if wanted(r.record) {
			r.retryAt = time.Time{}
			e.routeSoon.send()
		}
	}
	e.wake()
}

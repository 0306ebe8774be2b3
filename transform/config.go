package transform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/letter"
	"github.com/sluice/sluice/producer"
)

// Handler returns the outputs of one input: any number, for any topics. With an
// error they are ignored. It is called for one input at a time, and its outputs
// are encoded before the next call, so it may reuse their memory. Its context
// ends when the attempt times out or a drain runs out of time.
type Handler[In, Out any] func(ctx context.Context, m *consumer.Message[In]) ([]producer.Message[Out], error)

// Config configures [New]. Group, Topics, Codec, Handler and Output.Codec are required.
type Config[In, Out any] struct {
	// Group is the consumer group. Its members share the topics' partitions. A
	// new group starts at the earliest offset; [consumer.Reset] moves one.
	Group string
	// Topics must exist when the Transformer starts.
	Topics []string
	// Codec decodes the inputs.
	Codec codec.Codec[In]

	Handler Handler[In, Out]
	Output  Output[Out]

	// Timeout, if set, ends the context of each handler call. An error that
	// follows uses up an attempt like any other.
	Timeout time.Duration
	// MaxAttempts is how often an input is tried before it is a dead letter. The default is 3.
	MaxAttempts int
	// MinBackoff is the wait before the first retry, which doubles up to
	// MaxBackoff. The defaults are 100 milliseconds and 10 seconds.
	MinBackoff, MaxBackoff time.Duration
	// DeadLetters is the topic, which must exist, for inputs that cannot be decoded
	// or have no attempts left. Package dlq reads them and replays them to this
	// group. Without it such inputs block their partitions.
	DeadLetters string

	// TransactionalID names this member to Kafka. The default is Group and a random
	// suffix, which is always safe. A name that lasts across restarts, such as that
	// of a pod in a StatefulSet, lets a member abort at once what it left open when
	// it crashed. Of two live members with one name, the older stops.
	TransactionalID string
	// Limits bound each transaction.
	Limits Limits
	// DrainTimeout is how long a running handler gets when the Transformer stops,
	// before it is cancelled. Run returns at most 8 seconds later. The default is
	// 20 seconds, which fits the 30 of Kubernetes.
	DrainTimeout time.Duration

	// Options reach the franz-go client, for example kgo.InstanceID for static
	// membership, or kgo.TransactionTimeout, whose default here is 10 seconds.
	Options []kgo.Opt
}

// Output says how the handler's messages are written. Its fields mean what those
// of [producer.Config] do.
type Output[T any] struct {
	// Topic receives the messages that name none. If set, it must exist.
	Topic string
	Codec codec.Codec[T]
	// Partitioner places the outputs, but not the dead letters. The default is [producer.Java].
	Partitioner producer.Partitioner
	// OnSend sees each output and each dead letter after it is encoded. The
	// function that it returns is told whether the record's transaction committed.
	OnSend func(ctx context.Context, r *sluice.Record) func(sluice.Position, error)
}

// Limits say when a transaction takes no further input. None waits to be filled,
// and the outputs of one input always stay together.
type Limits struct {
	// Inputs is the most input records. The default is 50,000.
	Inputs int
	// Bytes is the memory of the encoded outputs. The default is 32 MiB.
	Bytes int
	// Time is spent in handlers, and so is about how long an output waits for
	// those that follow it. The default is 100 milliseconds.
	Time time.Duration
}

// check returns an error that names the first wrong field.
func (c Config[In, Out]) check() error {
	policy := backoff.New(c.MinBackoff, c.MaxBackoff)
	for _, rule := range []struct {
		broken bool
		text   string
	}{
		{strings.TrimSpace(c.Group) == "", "Group is empty"},
		{len(c.Topics) == 0, "Topics is empty"},
		{c.Codec == nil, "Codec is nil"},
		{c.Handler == nil, "Handler is nil"},
		{c.Output.Codec == nil, "Output.Codec is nil"},
		{c.Timeout < 0, "Timeout is negative"},
		{c.MaxAttempts < 0, "MaxAttempts is negative"},
		{c.MinBackoff < 0, "MinBackoff is negative"},
		{policy.Max < policy.Min || policy.Max < 0, "MaxBackoff is less than MinBackoff"},
		{c.Limits.Inputs < 0, "Limits.Inputs is negative"},
		{c.Limits.Bytes < 0, "Limits.Bytes is negative"},
		{c.Limits.Time < 0, "Limits.Time is negative"},
		{c.DrainTimeout < 0, "DrainTimeout is negative"},
	} {
		if rule.broken {
			return errors.New("transform: Config." + rule.text)
		}
	}
	for _, topic := range c.Topics {
		if err := kafka.CheckTopicName(topic); err != nil {
			return fmt.Errorf("transform: Config.Topics: %w", err)
		}
		if topic == c.Output.Topic || topic == c.DeadLetters {
			return fmt.Errorf("transform: Config.Topics has %q, which is also written to and would loop", topic)
		}
	}
	if err := kafka.CheckTopicName(c.Output.Topic); err != nil && c.Output.Topic != "" {
		return fmt.Errorf("transform: Config.Output.Topic: %w", err)
	}
	if err := letter.CheckTopic("transform: Config.DeadLetters", c.DeadLetters); err != nil && c.DeadLetters != "" {
		return err
	}
	if c.DeadLetters != "" && c.DeadLetters == c.Output.Topic {
		return errors.New("transform: Config.DeadLetters is the same as Output.Topic")
	}
	return kafka.CheckOptions("transform: Config.Options", c.Options)
}

// settings is the part of a checked Config that does not depend on its types.
type settings struct {
	group       string
	topics      []string
	output      string
	partitioner producer.Partitioner
	attempts    int
	backoff     backoff.Policy
	deadLetters string
	replay      string // empty without dead letters
	namedID     string
	limits      Limits
	drain       time.Duration
	options     []kgo.Opt
}

func (c Config[In, Out]) settings() settings {
	s := settings{
		group: c.Group, topics: slices.Clone(c.Topics), output: c.Output.Topic, partitioner: c.Output.Partitioner,
		deadLetters: c.DeadLetters, namedID: c.TransactionalID, options: slices.Clone(c.Options),
		attempts: cmp.Or(c.MaxAttempts, 3),
		backoff:  backoff.New(c.MinBackoff, c.MaxBackoff),
		drain:    cmp.Or(c.DrainTimeout, 20*time.Second),
		limits: Limits{
			Inputs: cmp.Or(c.Limits.Inputs, 50_000),
			Bytes:  cmp.Or(c.Limits.Bytes, 32<<20),
			Time:   cmp.Or(c.Limits.Time, 100*time.Millisecond),
		},
	}
	if s.partitioner == nil {
		s.partitioner = producer.Java()
	}
	if c.DeadLetters != "" {
		s.replay = letter.ReplayTopic(c.DeadLetters, c.Group)
	}
	return s
}

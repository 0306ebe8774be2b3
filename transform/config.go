package transform

import (
	"context"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/producer"
)

// Handler returns the outputs of one input: any number, for any topics. With an
// error they are ignored. Its context ends when the attempt times out or a drain
// runs out of time.
//
// By default it is called for one input at a time, and its outputs are encoded
// before the next call, so it may reuse their memory.
type Handler[In, Out any] func(ctx context.Context, m *consumer.Message[In]) ([]producer.Message[Out], error)

// Config configures [New]. Group, Topics or Pattern, Codec, Handler and Output.Codec are required.
type Config[In, Out any] struct {
	// Group is the consumer group. Its members share the topics' partitions.
	Group string
	// Topics must exist when the Transformer starts.
	Topics []string
	// Pattern adds every topic whose whole name it matches, now or later. It must
	// match no topic that is written to.
	Pattern *regexp.Regexp
	// Start is where the group begins in a topic that it has never read. The default is
	// [consumer.Earliest], unless [sluice.Defaults] has an OffsetReset.
	Start consumer.Start

	// Filter, if set, sees each record before it is decoded. If it returns false, the record is
	// committed without outputs. It must be quick, and must not keep the record or its bytes,
	// which are reused.
	Filter func(*sluice.Record) bool
	// Codec decodes the inputs.
	Codec codec.Codec[In]

	// Handler turns each input into its outputs.
	Handler Handler[In, Out]
	// Middleware wraps Handler. The first is outermost.
	Middleware []func(Handler[In, Out]) Handler[In, Out]
	// Output says where and how the outputs are written.
	Output Output[Out]

	// Order says which inputs must wait for each other. Their outputs are written
	// in the same order. The default is [consumer.ByPartition].
	Order consumer.Order
	// OrderKey, under [consumer.ByKey], gives an input's key in place of its Kafka key.
	// It costs each input a second decoding.
	OrderKey func(*consumer.Message[In]) string
	// Concurrency is the most handler calls that run at once. The default is 1. With more,
	// the handler, the codecs and OnSend are called from many goroutines.
	Concurrency int
	// FixedConcurrency turns off the adapting of Concurrency. By default, when many calls time out
	// or return [sluice.RetryAfter], fewer run at once until the service that they call has
	// recovered.
	FixedConcurrency bool
	// Rate, if set, is the most inputs per second that start, retries included.
	Rate float64

	// Timeout, if set, ends the context of each handler call. If the handler then returns an
	// error, that uses up an attempt like any other. Without a Timeout, a call is reported as
	// stuck after 30 seconds.
	Timeout time.Duration
	// MaxAttempts is how many times an input is tried before it becomes a dead letter. The default
	// is 3.
	MaxAttempts int
	// MinBackoff is the wait before the first retry, which doubles up to
	// MaxBackoff. The defaults are 100 milliseconds and 10 seconds.
	MinBackoff, MaxBackoff time.Duration
	// DeadLetters is the topic, which must exist, for inputs that cannot be decoded
	// or have no attempts left. Package dlq reads them and replays them to this
	// group. Without it such inputs block their lanes.
	DeadLetters string
	// Skip lists inputs that are not to be handled, as by [Transformer.Skip].
	Skip []sluice.Position

	// TransactionalID names this member to Kafka. The default is Group and a random
	// suffix, which is always safe. A name that lasts across restarts, such as that
	// of a pod in a StatefulSet, lets a member abort at once what it left open when
	// it crashed. Of two live members with one name, the older stops.
	TransactionalID string
	// Limits bound the outputs that are not yet committed.
	Limits Limits
	// BufferBytes bounds the memory of fetched inputs that are not yet committed,
	// after decompression. The default is 64 MiB.
	BufferBytes int
	// DrainTimeout is how long running handlers get when the Transformer stops or gives
	// up a partition, before they are cancelled. Run returns at most 8 seconds later.
	// The default is 20 seconds, which fits the 30 of Kubernetes.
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
	// Codec encodes the messages' values.
	Codec codec.Codec[T]
	// Partitioner places the outputs, but not the dead letters. The default is [producer.Java].
	Partitioner producer.Partitioner
	// OnSend sees each output and each dead letter after it is encoded, with the values
	// of the handler's context. The function that it returns is told whether the record
	// was committed. That may be while a later input is being handled.
	OnSend func(ctx context.Context, r *sluice.Record) func(sluice.Position, error)
}

// Limits bound the size of a transaction. Once one of them is reached, no further input starts
// until a transaction has committed. A transaction never waits to fill up, and the outputs of one
// input always go in the same one.
type Limits struct {
	// Inputs is the most input records. The default is 50,000.
	Inputs int
	// Bytes is the memory of the encoded outputs. The default is 32 MiB.
	Bytes int
	// Time is how long an output may wait while the previous transaction commits. The default is
	// 5 seconds. Handlers stand idle for the rest of a commit that takes longer.
	Time time.Duration
}

package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/kafka"
)

// Config configures [New]. Group, Topics or Pattern, Codec, and Handler or
// Batch.Handler are required. Its functions are called from many goroutines.
type Config[T any] struct {
	// Group is the consumer group. Its members share the topics' partitions.
	Group string
	// Topics must exist when the consumer starts.
	Topics []string
	// Pattern adds every topic whose whole name it matches, now or later.
	Pattern *regexp.Regexp
	// Start is where a partition without a commit begins. The default is [Earliest].
	Start Start

	// Filter, if set, sees each record before it is decoded. One that it returns
	// false for is finished. It must be quick, and must not keep the record.
	Filter func(*sluice.Record) bool
	Codec  codec.Codec[T]

	Handler Handler[T]
	// Middleware wraps Handler. The first is outermost.
	Middleware []func(Handler[T]) Handler[T]
	// Batch takes the place of Handler for work that is cheaper in bulk.
	Batch Batch[T]

	// Order says which records must wait for each other. The default is [ByPartition].
	Order Order
	// OrderKey, under [ByKey], gives a record's key in place of its Kafka key.
	// Order still holds only within a partition. It sees tombstones too, and
	// costs each record a second decoding.
	OrderKey func(*Message[T]) string
	// Concurrency is the most handler calls that run at once. The default is 256.
	Concurrency int
	// Rate, if set, is the most records per second that start, retries included.
	Rate float64

	// Timeout, if set, ends the context of each handler call. An error that
	// follows uses up an attempt like any other.
	Timeout time.Duration
	// MaxAttempts is how often a record is tried in place before it is routed. The default is 3.
	MaxAttempts int
	// MinBackoff is the wait before the first retry, which doubles up to
	// MaxBackoff. The defaults are 100 milliseconds and 10 seconds.
	MinBackoff, MaxBackoff time.Duration
	// Router takes records that cannot be decoded or have no attempts left.
	// Without one they block their lanes.
	Router Router
	// AllowReorder lets an ordered consumer use a Router with retry topics,
	// where a record is overtaken by those that came after it.
	AllowReorder bool
	// Skip lists records that are not to be handled, as by [Consumer.Skip].
	Skip []sluice.Position

	Dedup Dedup[T]

	// BufferBytes bounds the memory of fetched records that are not yet finished,
	// after decompression. The default is 64 MiB.
	BufferBytes int
	// CommitInterval is how often progress is committed, and so how much a
	// crash repeats when there is no dedup store. The default is 200 milliseconds.
	CommitInterval time.Duration
	// DrainTimeout is how long running handlers get when the consumer stops or
	// gives up a partition, before they are cancelled. Run returns at most 8
	// seconds later. The default is 20 seconds, which fits the 30 of Kubernetes.
	DrainTimeout time.Duration

	// Options reach the franz-go client, for example kgo.InstanceID for static
	// membership or kgo.ServerSideBalancer for the KIP-848 protocol.
	Options []kgo.Opt
}

// Order says what a lane is: which records are handled one at a time, in offset order.
type Order int

const (
	// ByPartition orders all the records of a partition.
	ByPartition Order = iota
	// ByKey orders the records of a partition that have the same key. Those with
	// a nil or empty key count as having the same one.
	ByKey
	// Unordered lets any records run at once.
	Unordered
)

// Batch configures a handler that takes many records, from any partitions, at once.
type Batch[T any] struct {
	Handler BatchHandler[T]
	// Middleware wraps Handler. The first is outermost.
	Middleware []func(BatchHandler[T]) BatchHandler[T]
	// Size is the most records in a batch. The default is 1,000 and the limit 65,536.
	Size int
	// Bytes is the most bytes of keys, values and headers in a batch of more than
	// one record. The default is 1 MiB.
	Bytes int
	// Wait is how long a record may wait for its batch to fill. By default a
	// batch takes what has arrived.
	Wait time.Duration
}

// Dedup configures how duplicates are recognised. It is off without a Store.
type Dedup[T any] struct {
	Store dedup.Store
	// ID gives a record's id in place of the producer's. It is not called for
	// tombstones. A record without an id is a permanent error, except that such
	// a tombstone is a duplicate only of itself.
	ID func(*Message[T]) string
	// Scope is the [dedup.Key] scope of the ids. The default, "group/topic" with
	// the origin's topic, keeps groups and topics apart. Name one to share ids
	// with another consumer or with [dedup.Do].
	Scope string
	// Generation, if not zero, is added to the scope as "#n". Raise it when
	// resetting a group, or the records read again are all duplicates.
	Generation int
	// OnDuplicate, if set, is told of each record that is dropped as a duplicate.
	OnDuplicate func(*Message[T])
}

// settings is the part of a checked Config that does not depend on its type.
type settings struct {
	group      string
	topics     []string
	pattern    *regexp.Regexp // anchored
	start      Start
	filter     func(*sluice.Record) bool
	order      Order
	workers    int
	rate       float64
	timeout    time.Duration
	attempts   int
	backoff    backoff.Policy
	router     Router
	routes     Routes
	store      dedup.Store
	batch      *batching // nil for a single handler
	buffer     int
	commitEach time.Duration
	drain      time.Duration
	options    []kgo.Opt
}

type batching struct {
	size, bytes int
	wait        time.Duration
}

func (c Config[T]) settings() settings {
	s := settings{
		group: c.Group, topics: slices.Clone(c.Topics), start: c.Start, filter: c.Filter,
		order: c.Order, rate: c.Rate, timeout: c.Timeout, router: c.Router, store: c.Dedup.Store,
		options:    slices.Clone(c.Options),
		workers:    cmp.Or(c.Concurrency, 256),
		attempts:   cmp.Or(c.MaxAttempts, 3),
		backoff:    backoff.New(c.MinBackoff, c.MaxBackoff),
		buffer:     cmp.Or(c.BufferBytes, 64<<20),
		commitEach: cmp.Or(c.CommitInterval, 200*time.Millisecond),
		drain:      cmp.Or(c.DrainTimeout, 20*time.Second),
	}
	if c.Pattern != nil {
		s.pattern = regexp.MustCompile("^(?:" + c.Pattern.String() + ")$")
	}
	if c.Router != nil {
		s.routes = c.Router.Routes(c.Group)
	}
	if b := c.Batch; b.Handler != nil {
		s.batch = &batching{cmp.Or(b.Size, 1000), cmp.Or(b.Bytes, 1<<20), b.Wait}
	}
	return s
}

// check returns the settings, or an error that names the first wrong field.
func (c Config[T]) check() (settings, error) {
	s, single := c.settings(), c.Handler != nil
	for _, rule := range []struct {
		broken bool
		text   string
	}{
		{strings.TrimSpace(c.Group) == "", "Group is empty"},
		{len(c.Topics) == 0 && c.Pattern == nil, "Topics is empty, and there is no Pattern"},
		{c.Codec == nil, "Codec is nil"},
		{single == (c.Batch.Handler != nil), "Handler or Batch.Handler must be set, but not both"},
		{!single && len(c.Middleware) > 0, "Middleware wraps Handler: use Batch.Middleware"},
		{single && (c.Batch.Size != 0 || c.Batch.Bytes != 0 || c.Batch.Wait != 0 || len(c.Batch.Middleware) > 0), "Batch has settings but no Handler"},
		{c.Batch.Size < 0 || c.Batch.Size > math.MaxUint16+1, "Batch.Size must be from 1 to 65,536"},
		{c.Batch.Bytes < 0, "Batch.Bytes is negative"},
		{c.Batch.Wait < 0, "Batch.Wait is negative"},
		{c.Order < ByPartition || c.Order > Unordered, "Order is not ByPartition, ByKey or Unordered"},
		{c.OrderKey != nil && c.Order != ByKey, "OrderKey needs Order: ByKey"},
		{c.Concurrency < 0, "Concurrency is negative"},
		{c.Rate != 0 && !(c.Rate >= 1e-6), "Rate must be a positive number"},
		{c.Timeout < 0, "Timeout is negative"},
		{c.MaxAttempts < 0, "MaxAttempts is negative"},
		{c.MinBackoff < 0, "MinBackoff is negative"},
		{c.MaxBackoff < 0 || s.backoff.Max < s.backoff.Min, "MaxBackoff is less than MinBackoff"},
		{s.buffer < 64<<10, "BufferBytes is less than 64 KiB"},
		{c.CommitInterval < 0, "CommitInterval is negative"},
		{c.DrainTimeout < 0, "DrainTimeout is negative"},
		{c.Start.kind == atOffset && c.Start.offset < 0, "Start is a negative offset"},
		{s.store == nil && (c.Dedup.ID != nil || c.Dedup.Scope != "" || c.Dedup.Generation != 0), "Dedup has settings but no Store"},
		{len(s.routes.Retry) > 0 && c.Order != Unordered && !c.AllowReorder, "Router has retry topics, which reorder records: set AllowReorder"},
		{s.router != nil && s.reads(s.routes.DeadLetter), fmt.Sprintf("Router's dead-letter topic %q is also consumed, which would loop", s.routes.DeadLetter)},
	} {
		if rule.broken {
			return s, errors.New("consumer: Config." + rule.text)
		}
	}
	for _, topic := range c.Topics {
		if err := kafka.CheckTopicName(topic); err != nil {
			return s, fmt.Errorf("consumer: Config.Topics: %w", err)
		}
	}
	return s, kafka.CheckOptions("consumer: Config.Options", c.Options)
}

// reads reports whether the user asked for the topic, by name or by pattern.
func (s *settings) reads(topic string) bool {
	return slices.Contains(s.topics, topic) || s.pattern != nil && s.pattern.MatchString(topic)
}

// returns are the topics on which routed records come back.
func (r Routes) returns() []string {
	if r.Replay == "" {
		return r.Retry
	}
	return append(slices.Clone(r.Retry), r.Replay)
}

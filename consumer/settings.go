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
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/kafka"
)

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
		{s.router != nil && s.reads(s.routes.DeadLetters), fmt.Sprintf("Router's dead-letter topic %q is also consumed, which would loop", s.routes.DeadLetters)},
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

package otelsluice

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/header"
)

// operations describes one verb on any topic, and remembers the descriptions,
// which cost more to build than to use.
type operations struct {
	verb  attribute.KeyValue // its messaging.operation.type
	kind  trace.SpanKind
	group string // empty for sends

	byTopic sync.Map // of *operation
	topics  atomic.Int64
}

// operation is a verb on one topic.
type operation struct {
	name       string
	attributes []attribute.KeyValue
	start      []trace.SpanStartOption
	add        []metric.AddOption
	record     []metric.RecordOption
}

// on takes the empty topic to mean several.
func (o *operations) on(topic string) *operation {
	if op, ok := o.byTopic.Load(topic); ok {
		return op.(*operation)
	}
	name := o.verb.Value.AsString()
	attributes := []attribute.KeyValue{semconv.MessagingSystemNameKafka, o.verb, semconv.MessagingOperationName(name)}
	if topic != "" {
		name, attributes = name+" "+topic, append(attributes, semconv.MessagingDestinationName(topic))
	}
	if o.group != "" {
		attributes = append(attributes, semconv.MessagingConsumerGroupName(o.group))
	}
	op := newOperation(name, attributes)
	op.start = []trace.SpanStartOption{trace.WithSpanKind(o.kind), trace.WithAttributes(attributes...)}
	const mostTopics = 2000
	if o.topics.Add(1) <= mostTopics {
		o.byTopic.Store(topic, op)
	}
	return op
}

func newOperation(name string, attributes []attribute.KeyValue) *operation {
	set := metric.WithAttributes(attributes...)
	return &operation{name: name, attributes: attributes, add: []metric.AddOption{set}, record: []metric.RecordOption{set}}
}

// end ends op's span, and returns the operation to measure: one with an error.type, if it failed.
func (op *operation) end(span trace.Span, err error) *operation {
	defer span.End()
	if err == nil {
		return op
	}
	kind := errorType(err)
	span.SetAttributes(kind)
	span.SetStatus(codes.Error, text(err.Error()))
	return newOperation(op.name, slices.Concat(op.attributes, []attribute.KeyValue{kind}))
}

var errPanic = errors.New("the handler panicked")

// errorType has few values, since each makes a time series.
func errorType(err error) attribute.KeyValue {
	switch {
	case errors.Is(err, errPanic):
		return semconv.ErrorTypeKey.String("panic")
	case sluice.IsPermanent(err):
		return semconv.ErrorTypeKey.String("permanent")
	case sluice.IsUnavailable(err):
		return semconv.ErrorTypeKey.String("unavailable")
	case errors.Is(err, context.DeadlineExceeded):
		return semconv.ErrorTypeKey.String("timeout")
	case errors.Is(err, context.Canceled):
		return semconv.ErrorTypeKey.String("canceled")
	}
	return semconv.ErrorTypeOther
}

// text bounds what a user wrote, and mends its UTF-8, or OTLP would refuse the whole export.
func text(s string) string { return header.Shorten(s, header.MaxCause) }

func partitionID(partition int32) attribute.KeyValue {
	return semconv.MessagingDestinationPartitionID(strconv.Itoa(int(partition)))
}

package otelsluice

import (
	"context"
	"slices"
	"time"

	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/internal/header"
)

// OnSend is for the OnSend field of a producer's Config. It starts a span, names
// it in the record's headers, and ends it when the record's outcome is known.
// The span's parent is that of ctx or, lacking one, what the headers already name.
func (t *Telemetry) OnSend(ctx context.Context, r *sluice.Record) func(sluice.Position, error) {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = t.extract(ctx, r.Headers)
	}
	op := t.sends.on(r.Topic)
	ctx, done := t.send(ctx, op, r, time.Now(), op.start)
	r.Headers = t.inject(ctx, r.Headers)
	return done
}

func (t *Telemetry) send(ctx context.Context, op *operation, r *sluice.Record, began time.Time, options []trace.SpanStartOption) (context.Context, func(sluice.Position, error)) {
	ctx, span := t.tracer.Start(ctx, op.name, options...)
	if span.IsRecording() {
		if id, _ := r.Headers.Get(header.ID); len(id) > 0 {
			span.SetAttributes(semconv.MessagingMessageID(text(string(id))))
		}
		if r.Value == nil {
			span.SetAttributes(semconv.KafkaMessageTombstone(true))
		}
	}
	return ctx, func(at sluice.Position, err error) {
		if at.Topic != "" && span.IsRecording() {
			span.SetAttributes(partitionID(at.Partition), semconv.KafkaOffset(int(at.Offset)))
		}
		outcome := op.end(span, err)
		t.sent.Add(ctx, 1, outcome.add...)
		t.sendTime.Record(ctx, time.Since(began).Seconds(), outcome.record...)
	}
}

// routed is the send of a failed record. Its headers stay as they are, so that
// what happens to it later still descends from its first send.
func (t *Telemetry) routed(ctx context.Context, topic string, r *sluice.Record, began time.Time) func(sluice.Position, error) {
	op := t.sends.on(topic)
	options := slices.Concat(op.start, []trace.SpanStartOption{trace.WithTimestamp(began)})
	_, done := t.send(t.extract(ctx, r.Headers), op, r, began, options)
	return done
}

type router struct {
	consumer.Router
	telemetry *Telemetry
}

// Route implements [consumer.Router].
func (r router) Route(ctx context.Context, failures []consumer.Failure) []consumer.Routed {
	began := time.Now()
	results := r.Router.Route(ctx, failures)
	for i, result := range results[:min(len(results), len(failures))] {
		r.telemetry.routed(ctx, result.Topic, &failures[i].Record, began)(sluice.Position{}, result.Err)
	}
	return results
}

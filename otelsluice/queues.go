package otelsluice

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/exchange"
)

// WatchQueues reports the depth of each of a broker's queues, present and future,
// until the registration is ended. Attributes, if any, tell several brokers apart.
//
// Each collection asks Redis, for at most two seconds. A failure goes to
// [otel.Handle] and leaves out only the depths.
func (t *Telemetry) WatchQueues(broker *exchange.Broker, attributes ...attribute.KeyValue) (metric.Registration, error) {
	if broker == nil {
		return nil, errors.New("otelsluice: the broker is nil")
	}
	attributes = slices.Clone(attributes)
	return t.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		names, depths, err := readDepths(ctx, broker)
		if err != nil {
			// Returning it could cost the export of every other metric.
			otel.Handle(fmt.Errorf("otelsluice: reading queue depths: %w", err))
		}
		for i, s := range depths {
			if s == nil {
				continue
			}
			for state, depth := range map[string]int{"ready": s.Ready, "in_flight": s.InFlight, "delayed": s.Delayed} {
				own := []attribute.KeyValue{semconv.MessagingDestinationName(text(names[i])), attribute.String("sluice.queue.state", state)}
				o.ObserveInt64(t.depth, int64(depth), metric.WithAttributes(slices.Concat(attributes, own)...))
			}
		}
		return nil
	}, t.depth)
}

// readDepths leaves nil the depth of a queue that could not be read, or was deleted meanwhile.
func readDepths(ctx context.Context, broker *exchange.Broker) (names []string, depths []*exchange.Stats, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if names, err = broker.Queues(ctx); err != nil {
		return nil, nil, err
	}
	depths = make([]*exchange.Stats, len(names))
	var reads errgroup.Group
	reads.SetLimit(32) // these share round trips
	for i, name := range names {
		reads.Go(func() error {
			s, err := broker.Queue(name).Stats(ctx)
			if err == nil {
				depths[i] = &s
			} else if !errors.Is(err, exchange.ErrNoQueue) {
				return err
			}
			return nil
		})
	}
	return names, depths, reads.Wait()
}

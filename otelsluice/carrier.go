package otelsluice

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice"
)

// carrier shows headers to a propagator. It never changes the slice that it was given.
type carrier struct{ headers sluice.Headers }

func (c *carrier) Get(key string) string {
	value, _ := c.headers.Get(key)
	return string(value)
}

func (c *carrier) Set(key, value string) { c.headers = c.headers.With(key, []byte(value)) }

func (c *carrier) Keys() []string {
	keys := make([]string, len(c.headers))
	for i, h := range c.headers {
		keys[i] = h.Key
	}
	return keys
}

// extract returns ctx within the trace that the headers name, or within none. A
// span around Run would otherwise adopt every record that comes without one.
func (t *Telemetry) extract(ctx context.Context, headers sluice.Headers) context.Context {
	if trace.SpanContextFromContext(ctx).IsValid() {
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	}
	if len(headers) == 0 {
		return ctx
	}
	return t.propagator.Extract(ctx, &carrier{headers})
}

// inject returns headers that name the span of ctx in place of any other.
func (t *Telemetry) inject(ctx context.Context, headers sluice.Headers) sluice.Headers {
	// A propagator leaves an earlier trace's state in place if this one has none.
	const state = "tracestate"
	if _, stale := headers.Get(state); stale && trace.SpanContextFromContext(ctx).IsValid() && slices.Contains(t.propagator.Fields(), state) {
		headers = slices.DeleteFunc(slices.Clone(headers), func(h sluice.Header) bool { return h.Key == state })
	}
	c := &carrier{headers}
	t.propagator.Inject(ctx, c)
	return c.headers
}

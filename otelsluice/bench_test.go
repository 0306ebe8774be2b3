package otelsluice

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/consumer"
)

// forEachSetup runs a benchmark from no providers up to every span kept. It gives
// the benchmark a record as a producer with the same setup writes it.
func forEachSetup(b *testing.B, run func(*testing.B, *Telemetry, *consumer.Message[int])) {
	metrics := func() *sdkmetric.MeterProvider {
		return sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	}
	traces := func(sampler sdktrace.Sampler) *sdktrace.TracerProvider {
		provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithBatcher(tracetest.NewNoopExporter()))
		b.Cleanup(func() { require.NoError(b, provider.Shutdown(context.Background())) })
		return provider
	}
	for _, setup := range []struct {
		name string
		Config
	}{
		{"noop", Config{TracerProvider: tracenoop.NewTracerProvider(), MeterProvider: metricnoop.NewMeterProvider()}},
		{"metrics", Config{TracerProvider: tracenoop.NewTracerProvider(), MeterProvider: metrics()}},
		{"unsampled", Config{TracerProvider: traces(sdktrace.NeverSample()), MeterProvider: metrics()}},
		{"sampled", Config{TracerProvider: traces(sdktrace.AlwaysSample()), MeterProvider: metrics()}},
	} {
		b.Run(setup.name, func(b *testing.B) {
			t, err := New(setup.Config)
			require.NoError(b, err)
			at := sluice.Position{Topic: "orders"}
			r := sluice.Record{Position: at}
			t.OnSend(b.Context(), &r)(at, nil)
			b.ReportAllocs()
			run(b, t, &consumer.Message[int]{ID: "orders/0/0", Topic: at.Topic, Origin: at, Attempt: 1, Headers: r.Headers})
		})
	}
}

func BenchmarkSend(b *testing.B) {
	forEachSetup(b, func(b *testing.B, t *Telemetry, m *consumer.Message[int]) {
		r, ctx := &sluice.Record{Position: m.Origin, Value: []byte("value")}, context.Background()
		for b.Loop() {
			r.Headers = nil
			t.OnSend(ctx, r)(m.Origin, nil)
		}
	})
}

func BenchmarkHandle(b *testing.B) {
	forEachSetup(b, func(b *testing.B, t *Telemetry, m *consumer.Message[int]) {
		handle, ctx := newProcessor[int](t, "billing").single(func(context.Context, *consumer.Message[int]) error { return nil }), context.Background()
		for b.Loop() {
			_ = handle(ctx, m)
		}
	})
}

func BenchmarkHandleBatchOf1000(b *testing.B) {
	forEachSetup(b, func(b *testing.B, t *Telemetry, m *consumer.Message[int]) {
		handle := newProcessor[int](t, "billing").batch(func(context.Context, []*consumer.Message[int]) error { return nil })
		batch, ctx := slices.Repeat([]*consumer.Message[int]{m}, 1000), context.Background()
		for b.Loop() {
			_ = handle(ctx, batch)
		}
	})
}

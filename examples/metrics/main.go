// Command metrics runs a small workload with OpenTelemetry attached, and serves
// its metrics as Prometheus text.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/otelsluice"
)

const usage = `Usage: metrics [flags]

Sends and consumes payments until Ctrl+C, and serves Prometheus text at /metrics.
Some payments are sent twice, some fail once, and some become dead letters. Each
good one leaves a receipt in a Redis queue.

Kafka and Redis run in process unless -config or KAFKA_BOOTSTRAP_SERVERS, and
REDIS_URL, name real ones. The topics and the queue are deleted at the end.
`

func main() { demo.Main(usage, demo.Commands{"": run}) }

func run(ctx context.Context, flags *flag.FlagSet, args []string) error {
	file := flags.String("config", "", "read the connection from this client.properties `file`")
	address := flags.String("listen", "127.0.0.1:9464", "serve at this `address`; port 0 picks a free one")
	every := flags.Duration("every", 100*time.Millisecond, "the time between payments")
	demo.Parse(flags, args)
	if *every <= 0 {
		return errors.New("-every must be positive")
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	defer listener.Close()

	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return err
	}
	telemetry, err := otelsluice.New(otelsluice.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	tasks.Go(func() error {
		defer server.Close()
		return work(ctx, telemetry, *file, *every)
	})
	fmt.Printf("serving http://%s/metrics\n", listener.Addr())
	return tasks.Wait()
}

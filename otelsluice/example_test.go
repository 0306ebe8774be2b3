package otelsluice_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/otelsluice"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/sluicetest"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	env, err := sluicetest.Start()
	check(err)
	defer env.Close()
	topic, err := env.Topic(ctx, "orders", 1)
	check(err)
	kafka, group, spans := env.Kafka, env.Name("billing"), tracetest.NewSpanRecorder()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	bill := func(context.Context, *consumer.Message[string]) error {
		stop()
		return nil
	}

	telemetry, err := otelsluice.New(otelsluice.Config{TracerProvider: traces})
	check(err)

	p, err := producer.New(kafka, producer.Config[string]{Topic: topic, Codec: codec.String(), OnSend: telemetry.OnSend})
	check(err)

	c, err := otelsluice.NewConsumer(telemetry, kafka, consumer.Config[string]{
		Group: group, Topics: []string{topic}, Codec: codec.String(), Handler: bill,
	})
	check(err)

	_, err = p.Send(ctx, producer.Message[string]{Value: "a kettle"})
	check(err)
	check(p.Close(ctx))
	check(c.Run(ctx))

	send, process := spans.Ended()[0], spans.Ended()[1]
	fmt.Println(send.SpanKind(), "is the parent of", process.SpanKind().String()+":", process.Parent().SpanID() == send.SpanContext().SpanID())
	// Output: producer is the parent of consumer: true
}

package sluicetest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/sluicetest"
)

func Example() {
	ctx := context.Background()
	env, err := sluicetest.Start() // in a test: env := sluicetest.New(t)
	if err != nil {
		log.Panic(err)
	}
	defer env.Close()

	topic, err := env.Topic(ctx, "greetings", 1)
	if err != nil {
		log.Panic(err)
	}
	p, err := producer.New(env.Kafka, producer.Config[string]{Topic: topic, Codec: codec.String()})
	if err != nil {
		log.Panic(err)
	}
	defer p.Close(ctx)
	at, err := p.Send(ctx, producer.Message[string]{Value: "hello"})
	fmt.Println(at.Offset, err)
	// Output: 0 <nil>
}

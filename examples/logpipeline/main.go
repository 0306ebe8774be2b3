// Command logpipeline processes each log once, whether it comes through Kafka,
// through gRPC or through both, and sends malformed records to a dead-letter topic.
package main

import (
	"cmp"
	"context"
	"flag"
	"log/slog"
	"net"
	"os"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/examples/internal/demo"
)

const usage = `Usage: logpipeline [command] [flags]

Processes each log once, whether it comes through Kafka, gRPC or both.

  (none)    run everything once, on in-process servers unless the environment names real ones
  produce   send the sample logs to Kafka, or your own with -input
  consume   process the logs in Kafka until interrupted
  serve     process the logs sent over gRPC until interrupted

Add -h to a command for its flags. The environment, with its defaults:

  KAFKA_BOOTSTRAP_SERVERS   localhost:9092 (also KAFKA_SECURITY_PROTOCOL, KAFKA_SASL_PASSWORD, ...)
  KAFKA_TOPIC               log-events
  KAFKA_GROUP_ID            log-pipeline
  DLQ_TOPIC                 log-events-dlq
  REDIS_URL                 redis://localhost:6379
  DEDUP_SCOPE               logs
  GRPC_BIND_ADDRESS         127.0.0.1:50051
`

func main() {
	demo.Main(usage, demo.Commands{"": runTour, "produce": runProduce, "consume": runConsume, "serve": runServe})
}

const partitions = 3 // of a topic that has to be created

// pipeline is what the commands share. Each fills in the servers that it needs.
type pipeline struct {
	kafka  sluice.Config
	store  dedup.Store
	logger *slog.Logger

	topic, deadLetters, group string
	// scope is where the consumer and the gRPC service both remember log ids.
	scope string
}

func newPipeline() *pipeline {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stdout, nil))) // Sluice logs there too
	return &pipeline{
		logger:      slog.Default(),
		topic:       cmp.Or(os.Getenv("KAFKA_TOPIC"), "log-events"),
		deadLetters: cmp.Or(os.Getenv("DLQ_TOPIC"), "log-events-dlq"),
		group:       cmp.Or(os.Getenv("KAFKA_GROUP_ID"), "log-pipeline"),
		scope:       cmp.Or(os.Getenv("DEDUP_SCOPE"), "logs"),
	}
}

// withStore connects to Redis for the length of run.
func (p *pipeline) withStore(run func() error) error {
	redis, err := demo.Redis()
	if err != nil {
		return err
	}
	defer redis.Close()
	store, err := dedup.NewRedis(redis, dedup.RedisConfig{}) // remembers ids for 24 hours
	if err != nil {
		return err
	}
	defer store.Close()
	p.store = store
	return run()
}

func runProduce(ctx context.Context, flags *flag.FlagSet, args []string) (err error) {
	path := flags.String("input", "", "send the logs in this JSON Lines `file`, or - for standard input")
	demo.Parse(flags, args)
	p := newPipeline()
	if p.kafka, err = demo.Kafka(""); err != nil {
		return err
	}
	switch *path {
	case "":
		return p.produce(ctx, sample())
	case "-":
		return p.produce(ctx, readLogs(ctx, os.Stdin))
	}
	file, err := os.Open(*path)
	if err != nil {
		return err
	}
	defer file.Close()
	return p.produce(ctx, readLogs(ctx, file))
}

func runConsume(ctx context.Context, flags *flag.FlagSet, args []string) (err error) {
	health := flags.String("health", "", "serve /livez and /readyz on this `address`, such as 127.0.0.1:8080")
	instance := flags.String("instance", "", "a `name` unique in the group and kept across restarts, so that a restart after a crash\ngets its partitions back at once")
	demo.Parse(flags, args)
	p := newPipeline()
	if p.kafka, err = demo.Kafka(""); err != nil {
		return err
	}
	return p.withStore(func() error {
		c, closeRouter, err := p.newConsumer(ctx, *instance)
		if err != nil {
			return err
		}
		defer closeRouter()
		if *health != "" {
			stop, err := p.serveHealth(*health, c)
			if err != nil {
				return err
			}
			defer stop()
		}
		p.logger.Info("consumer_started", "topic", p.topic, "group", p.group)
		err = c.Run(ctx)
		n := c.Stats()
		p.logger.Info("consumer_stopped", "processed", n.Handled, "duplicates", n.Duplicates, "dead_letters", n.DeadLettered)
		return err
	})
}

func runServe(ctx context.Context, flags *flag.FlagSet, args []string) error {
	demo.Parse(flags, args)
	p := newPipeline()
	return p.withStore(func() error {
		listener, err := net.Listen("tcp", cmp.Or(os.Getenv("GRPC_BIND_ADDRESS"), "127.0.0.1:50051"))
		if err != nil {
			return err
		}
		return p.serve(ctx, listener)
	})
}

package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"log/slog"
	"net"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/examples/logpipeline/logspb"
)

// runTour runs the three programs in one process, under names of its own.
func runTour(ctx context.Context, flags *flag.FlagSet, args []string) error {
	demo.Parse(flags, args)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	kafka, stopKafka, err := demo.ScratchKafka("")
	if err != nil {
		return err
	}
	defer stopKafka()
	redis, stopRedis, err := demo.ScratchRedis()
	if err != nil {
		return err
	}
	defer stopRedis()
	store, err := dedup.NewRedis(redis, dedup.RedisConfig{})
	if err != nil {
		return err
	}
	defer store.Close()

	p, name := newPipeline(), demo.Unique("log-events")
	p.kafka, p.store = kafka, store
	p.topic, p.deadLetters, p.group, p.scope = name, name+"-dlq", name, name
	if err := demo.CreateTopic(ctx, kafka, p.topic, partitions); err != nil {
		return err
	}
	defer demo.DeleteTopics(kafka, p.topic, p.deadLetters, p.deadLetters+"."+p.group+".replay")

	counts, err := p.throughKafka(ctx, sample())
	if err != nil {
		return err
	}
	acks, err := p.throughGRPC(ctx, 1, 31) // one log that Kafka has brought, and a new one
	if err != nil {
		return err
	}
	// From here on only errors are logged, so that Kafka's lines are those of the sample alone.
	p.logger = slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{Level: slog.LevelError}))
	p.kafka.Logger = p.logger
	late, err := p.throughKafka(ctx, numbered(sampleLog(31)))
	if err != nil {
		return err
	}

	fmt.Printf("\nKafka: %d processed, %d duplicates, %d dead letters\n", counts.Handled, counts.Duplicates, counts.DeadLettered)
	if !slices.Equal(acks, []string{"duplicate_ignored", "processed"}) || late.Duplicates != 1 {
		return fmt.Errorf("gRPC answered %q, and Kafka's copy of log 31 counted as %+v", acks, late)
	}
	fmt.Println("Log 1 came through Kafka and then gRPC: processed once")
	fmt.Println("Log 31 came through gRPC and then Kafka: processed once")
	return nil
}

// throughKafka produces the lines, and consumes until all of them are finished.
func (p *pipeline) throughKafka(ctx context.Context, lines iter.Seq[line]) (consumer.Counts, error) {
	if err := p.produce(ctx, lines); err != nil {
		return consumer.Counts{}, err
	}
	c, closeRouter, err := p.newConsumer(ctx, "")
	if err != nil {
		return consumer.Counts{}, err
	}
	defer closeRouter()

	running, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		for want := int64(len(slices.Collect(lines))); running.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if n := c.Stats(); n.Handled+n.Duplicates+n.DeadLettered >= want {
				return
			}
		}
	}()
	err = c.Run(running)
	return c.Stats().Counts, cmp.Or(err, ctx.Err())
}

// throughGRPC serves on a free port, sends it a log for each id, and returns the answers.
func (p *pipeline) throughGRPC(ctx context.Context, ids ...int32) (acks []string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	serving, stop := context.WithCancel(ctx)
	served := make(chan error)
	go func() { served <- p.serve(serving, listener) }()
	defer func() {
		stop()
		err = errors.Join(err, <-served)
	}()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for _, id := range ids {
		ack, err := logspb.NewLogServiceClient(conn).ProcessLog(ctx, &logspb.LogMessage{LogId: id, Content: "sent over gRPC", Level: "INFO"})
		if err != nil {
			return nil, err
		}
		acks = append(acks, ack.GetMessage())
	}
	return acks, nil
}

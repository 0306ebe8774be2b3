package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dlq"
	"github.com/sluice/sluice/examples/internal/demo"
)

// newConsumer creates the topics that are missing. The caller runs the consumer
// and then calls closeRouter.
func (p *pipeline) newConsumer(ctx context.Context, instance string) (c *consumer.Consumer, closeRouter func(), err error) {
	if err := demo.CreateTopic(ctx, p.kafka, p.topic, partitions); err != nil {
		return nil, nil, err
	}
	router, err := dlq.NewRouter(p.kafka, dlq.Config{Topic: p.deadLetters})
	if err != nil {
		return nil, nil, err
	}
	cfg := consumer.Config[Log]{
		Group:   p.group,
		Topics:  []string{p.topic},
		Codec:   logCodec,
		Handler: p.handle,
		Router:  router, // the consumer logs each dead letter itself
		Dedup: consumer.Dedup[Log]{
			Store: p.store,
			Scope: p.scope,
			ID:    func(m *consumer.Message[Log]) string { return m.Value.dedupID() },
			OnDuplicate: func(m *consumer.Message[Log]) {
				p.logger.Info("duplicate_ignored", "log_id", m.Value.ID)
			},
		},
	}
	if instance != "" {
		cfg.Options = []kgo.Opt{kgo.InstanceID(instance)}
	}
	if c, err = consumer.New(p.kafka, cfg); err == nil {
		err = router.CreateTopics(ctx, p.group, p.topic)
	}
	if err != nil {
		router.Close()
		return nil, nil, err
	}
	return c, router.Close, nil
}

func (p *pipeline) handle(ctx context.Context, m *consumer.Message[Log]) error {
	if m.Tombstone {
		return sluice.Permanent(errors.New("the record has no value"))
	}
	return process(ctx, p.logger, "log_processed", m.Value)
}

// serveHealth answers an orchestrator's probes until stop is called.
func (p *pipeline) serveHealth(address string, c *consumer.Consumer) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /livez", c.Liveness())
	mux.Handle("GET /readyz", c.Readiness())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			p.logger.Error("health_failed", "error", err)
		}
	}()
	p.logger.Info("health_listening", "address", listener.Addr())
	return func() { server.Close() }, nil
}

package consumer_test

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/rueidis"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/dlq"
)

var errDatabaseDown = errors.New("the database is down")

func charge(_ context.Context, _ string, _ Order) error { return nil }

func bill(ctx context.Context, m *consumer.Message[Order]) error {
	if m.Value.Amount <= 0 {
		return sluice.Permanent(errors.New("the amount is not positive"))
	}
	err := charge(ctx, m.ID, m.Value) // the id is the idempotency key
	if errors.Is(err, errDatabaseDown) {
		return sluice.Unavailable(err)
	}
	return err
}

// A whole service on real servers, with dedup, dead letters, health checks and a clean stop.
func Example_service() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	kafka := sluice.Config{Brokers: []string{"localhost:9092"}}

	redis, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{"localhost:6379"}, DisableCache: true})
	if err != nil {
		return err
	}
	defer redis.Close()
	store, err := dedup.NewRedis(redis, dedup.RedisConfig{})
	if err != nil {
		return err
	}
	defer store.Close()

	router, err := dlq.NewRouter(kafka, dlq.Config{Topic: "orders-dlq"})
	if err != nil {
		return err
	}
	defer router.Close()
	if err := router.CreateTopics(ctx, "billing", "orders"); err != nil {
		return err
	}

	c, err := consumer.New(kafka, consumer.Config[Order]{
		Group:   "billing",
		Topics:  []string{"orders"},
		Codec:   codec.JSON[Order](),
		Order:   consumer.ByKey,
		Dedup:   consumer.Dedup[Order]{Store: store},
		Router:  router,
		Handler: bill,
	})
	if err != nil {
		return err
	}

	http.Handle("/livez", c.Liveness())
	http.Handle("/readyz", c.Readiness())
	go func() { log.Print(http.ListenAndServe("localhost:8081", nil)) }()

	return c.Run(ctx)
}

package exchange_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/exchange"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/sluicetest"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func start() (context.Context, *sluicetest.Env, *exchange.Broker) {
	env, err := sluicetest.Start()
	check(err)
	broker, err := exchange.New(env.Redis, exchange.Config{Namespace: env.Name("example")})
	check(err)
	return context.Background(), env, broker
}

func Example() {
	env, err := sluicetest.Start()
	check(err)
	defer env.Close()
	ctx, client, namespace := context.Background(), env.Redis, env.Name("shop")

	broker, err := exchange.New(client, exchange.Config{Namespace: namespace})
	check(err)
	queue, err := broker.DeclareQueue(ctx, exchange.QueueConfig{Name: "emails", ReadTimeout: time.Minute})
	check(err)
	check(queue.Send(ctx, exchange.Message{ID: "welcome-7", Body: []byte("hello")}))

	deliveries, err := queue.Receive(ctx, exchange.ReceiveOptions{Wait: 20 * time.Second})
	check(err)
	for _, d := range deliveries {
		fmt.Printf("%s: %s\n", d.ID, d.Body)
		check(queue.Delete(ctx, d.Receipt))
	}
	// Output: welcome-7: hello
}

func ExampleWorker() {
	ctx, env, broker := start()
	defer env.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	type Email struct{ To string }
	deliver := func(_ context.Context, email Email) error {
		fmt.Println("sent to", email.To)
		stop()
		return nil
	}

	_, err := broker.DeclareQueue(ctx, exchange.QueueConfig{Name: "emails-dead"})
	check(err)
	queue, err := broker.DeclareQueue(ctx, exchange.QueueConfig{Name: "emails", DeadQueue: "emails-dead"})
	check(err)

	emails := codec.JSON[Email]()
	message, err := exchange.Encode(ctx, emails, queue.Name(), Email{To: "ada@example.com"})
	check(err)
	check(queue.Send(ctx, message))

	worker, err := exchange.NewWorker(queue, exchange.WorkerConfig[Email]{
		Codec:       emails,
		Concurrency: 32,
		Handler:     func(ctx context.Context, job *exchange.Job[Email]) error { return deliver(ctx, job.Value) },
	})
	check(err)
	check(worker.Run(ctx)) // blocks; when ctx ends it drains and returns nil
	// Output: sent to ada@example.com
}

func ExampleExchange() {
	ctx, env, broker := start()
	defer env.Close()
	for _, name := range []string{"billing", "shipping"} {
		_, err := broker.DeclareQueue(ctx, exchange.QueueConfig{Name: name})
		check(err)
	}

	orders, err := broker.DeclareExchange(ctx, exchange.ExchangeConfig{
		Name: "orders", Type: exchange.Fanout, Queues: []string{"billing", "shipping"},
	})
	check(err)
	copies, err := orders.Publish(ctx, exchange.Message{Body: []byte("order 7")})
	check(err)
	fmt.Println(copies, "copies")
	// Output: 2 copies
}

func ExampleTopics() {
	ctx, env, _ := start()
	defer env.Close()
	billing, errBilling := env.Topic(ctx, "billing", 1)
	shipping, errShipping := env.Topic(ctx, "shipping", 1)
	check(errors.Join(errBilling, errShipping))
	kafka, transactionalID := env.Kafka, env.Name("orders")

	p, err := producer.NewTransactional(kafka, producer.Config[string]{TransactionalID: transactionalID, Codec: codec.String()})
	check(err)
	defer p.Close(ctx)
	orders, err := exchange.NewTopics(p, exchange.TopicsConfig{Type: exchange.Fanout, Topics: []string{billing, shipping}})
	check(err)
	copies, err := orders.Publish(ctx, producer.Message[string]{ID: "order-7", Value: "two books"})
	check(err)
	fmt.Println(copies, "copies")
	// Output: 2 copies
}

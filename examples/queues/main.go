// Command queues shows the four messaging patterns of package exchange, and a
// message that comes back after its read timeout.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/exchange"
	"github.com/sluice/sluice/sluicetest"
)

const usage = `Usage: queues [-timeout DURATION]

Shows one-to-one messaging, work distribution, one-to-many and many-to-many, and
a message that comes back after its read timeout. Redis runs in process unless
SLUICE_TEST_REDIS holds a host:port address.

`

func main() {
	timeout := flag.Duration("timeout", time.Second, "the read timeout after which the last message comes back")
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() > 0 || *timeout < 100*time.Millisecond {
		fmt.Fprintln(os.Stderr, "queues: -timeout must be at least 100ms, and there are no arguments")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, *timeout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "queues:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, timeout time.Duration) (err error) {
	env, err := sluicetest.Start()
	if err != nil {
		return err
	}
	defer env.Close()
	broker, err := exchange.New(env.Redis, exchange.Config{Namespace: env.Name("demo")})
	if err != nil {
		return err
	}
	d := demo{broker, out, timeout}
	defer func() { err = errors.Join(err, d.cleanUp(context.WithoutCancel(ctx))) }()
	for _, show := range []func(context.Context) error{d.oneToOne, d.workDistribution, d.oneToMany, d.manyToMany, d.readTimeout} {
		if err := show(ctx); err != nil {
			return err
		}
	}
	return nil
}

type demo struct {
	broker  *exchange.Broker
	out     io.Writer
	timeout time.Duration
}

func (d demo) oneToOne(ctx context.Context) error {
	fmt.Fprintln(d.out, "One to one: a queue with one receiver")
	inbox, err := d.broker.DeclareQueue(ctx, exchange.QueueConfig{Name: "inbox"})
	if err != nil {
		return err
	}
	if err := inbox.Send(ctx, exchange.Message{Body: []byte("hello")}, exchange.Message{Body: []byte("goodbye")}); err != nil {
		return err
	}
	return d.read(ctx, "inbox")
}

type resize struct{ Image int }

func (d demo) workDistribution(ctx context.Context) error {
	const workers, jobs = 3, 9
	fmt.Fprintln(d.out, "Work distribution: three workers share a queue")
	queue, err := d.broker.DeclareQueue(ctx, exchange.QueueConfig{Name: "resize"})
	if err != nil {
		return err
	}
	resizes := codec.JSON[resize]()
	messages := make([]exchange.Message, jobs)
	for i := range messages {
		if messages[i], err = exchange.Encode(ctx, resizes, queue.Name(), resize{Image: i + 1}); err != nil {
			return err
		}
	}
	if err := queue.Send(ctx, messages...); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	done := make(chan string, jobs)
	for n := range workers {
		group.Go(func() error {
			worker, err := exchange.NewWorker(queue, exchange.WorkerConfig[resize]{
				Codec:       resizes,
				Concurrency: 1,
				Handler: func(_ context.Context, job *exchange.Job[resize]) error {
					time.Sleep(20 * time.Millisecond) // the work
					done <- fmt.Sprintf("worker %d resized image %d", n+1, job.Value.Image)
					return nil
				},
			})
			if err != nil {
				return err
			}
			return worker.Run(ctx)
		})
	}
	for range jobs {
		select {
		case line := <-done:
			fmt.Fprintln(d.out, " ", line)
		case <-ctx.Done():
		}
	}
	stop()
	return group.Wait()
}

func (d demo) oneToMany(ctx context.Context) error {
	fmt.Fprintln(d.out, "One to many: a FANOUT exchange copies to every queue")
	orders, err := d.declare(ctx, "orders", exchange.Fanout, "billing", "shipping")
	if err != nil {
		return err
	}
	if _, err := orders.Publish(ctx, exchange.Message{Body: []byte("order 7")}); err != nil {
		return err
	}
	return d.read(ctx, "billing", "shipping")
}

func (d demo) manyToMany(ctx context.Context) error {
	fmt.Fprintln(d.out, "Many to many: two senders, and an ID exchange that picks each message's queue")
	if _, err := d.declare(ctx, "regions", exchange.ByID, "europe", "asia"); err != nil {
		return err
	}
	for _, sender := range []string{"web", "app"} {
		if _, err := d.broker.Exchange("regions").Publish(ctx,
			exchange.Message{ID: "europe", Body: []byte(sender + " order for Oslo")},
			exchange.Message{ID: "asia", Body: []byte(sender + " order for Seoul")},
		); err != nil {
			return err
		}
	}
	return d.read(ctx, "europe", "asia")
}

func (d demo) readTimeout(ctx context.Context) error {
	fmt.Fprintf(d.out, "Read timeout: a message that is not deleted comes back after %v\n", d.timeout)
	queue, err := d.broker.DeclareQueue(ctx, exchange.QueueConfig{Name: "reports", ReadTimeout: d.timeout})
	if err != nil {
		return err
	}
	if err := queue.Send(ctx, exchange.Message{Body: []byte("monthly report")}); err != nil {
		return err
	}
	var deliveries []exchange.Delivery
	for len(deliveries) < 2 {
		got, err := queue.Receive(ctx, exchange.ReceiveOptions{Wait: time.Minute})
		if err != nil {
			return err
		}
		deliveries = append(deliveries, got...)
	}
	for _, delivery := range deliveries {
		outcome := "deleted"
		if err := queue.Delete(ctx, delivery.Receipt); errors.Is(err, exchange.ErrStaleReceipt) {
			outcome = "too late to delete, the receipt is stale"
		} else if err != nil {
			return err
		}
		fmt.Fprintf(d.out, "  delivery %d of %q: %s\n", delivery.Count, delivery.Body, outcome)
	}
	return nil
}

// declare makes an exchange and its queues.
func (d demo) declare(ctx context.Context, name string, kind exchange.Type, queues ...string) (*exchange.Exchange, error) {
	for _, queue := range queues {
		if _, err := d.broker.DeclareQueue(ctx, exchange.QueueConfig{Name: queue}); err != nil {
			return nil, err
		}
	}
	return d.broker.DeclareExchange(ctx, exchange.ExchangeConfig{Name: name, Type: kind, Queues: queues})
}

// read prints and deletes a batch from each queue.
func (d demo) read(ctx context.Context, names ...string) error {
	for _, name := range names {
		queue := d.broker.Queue(name)
		deliveries, err := queue.Receive(ctx, exchange.ReceiveOptions{})
		if err != nil {
			return err
		}
		for _, delivery := range deliveries {
			fmt.Fprintf(d.out, "  %s got %q\n", name, delivery.Body)
			if err := queue.Delete(ctx, delivery.Receipt); err != nil {
				return err
			}
		}
	}
	return nil
}

// cleanUp leaves nothing in a real Redis. Exchanges go first, since a bound queue cannot be deleted.
func (d demo) cleanUp(ctx context.Context) error {
	exchanges, err := d.broker.Exchanges(ctx)
	for _, x := range exchanges {
		err = errors.Join(err, d.broker.DeleteExchange(ctx, x.Name))
	}
	queues, listErr := d.broker.Queues(ctx)
	for _, name := range queues {
		err = errors.Join(err, d.broker.DeleteQueue(ctx, name))
	}
	return errors.Join(err, listErr)
}

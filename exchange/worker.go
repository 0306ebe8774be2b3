package exchange

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/internal/backoff"
)

// Job is a delivery and its decoded value.
type Job[T any] struct {
	Delivery
	Value T
}

// WorkerConfig configures a [Worker]. Handler and Codec are required.
type WorkerConfig[T any] struct {
	// Handler does a job, in up to Concurrency goroutines at once. If it returns
	// nil the message is deleted. After an error or a panic it comes again with
	// backoff, unless the error is marked [sluice.Permanent] or [sluice.Unavailable].
	//
	// Its context ends if the delivery is lost, at Timeout, or at DrainTimeout.
	Handler func(ctx context.Context, job *Job[T]) error

	// Codec decodes each body. A body that it refuses is a permanent error.
	Codec codec.Codec[T]

	// Concurrency is the most jobs that run at once. The worker receives only as
	// many messages as it can start. The default is 10; 1 runs jobs one by one.
	Concurrency int

	// Timeout ends a handler's context after this long. The default is no limit:
	// a delivery is extended for as long as its handler runs.
	Timeout time.Duration

	// DrainTimeout is how long running jobs have to finish once Run's context
	// ends. The default is 20 seconds.
	DrainTimeout time.Duration

	// MinBackoff and MaxBackoff bound the delay before a failed job, a probe or a
	// failed call to Redis is tried again. The defaults are 100 ms and 10 seconds.
	MinBackoff, MaxBackoff time.Duration

	// Logger is told of failures. The default is the broker's.
	Logger *slog.Logger
}

// Worker receives a queue's messages and runs a handler on each. Any number of
// workers, in any number of processes, may share a queue.
type Worker[T any] struct {
	queue   *Queue
	cfg     WorkerConfig[T]
	backoff backoff.Policy
	logger  *slog.Logger
}

// NewWorker checks the config. Nothing happens until [Worker.Run].
func NewWorker[T any](queue *Queue, cfg WorkerConfig[T]) (*Worker[T], error) {
	switch {
	case queue == nil:
		return nil, refuse(ErrInvalid, "the worker's queue is nil")
	case cfg.Handler == nil:
		return nil, refuse(ErrInvalid, "WorkerConfig.Handler is required")
	case cfg.Codec == nil:
		return nil, refuse(ErrInvalid, "WorkerConfig.Codec is required")
	}
	cfg.Concurrency = cmp.Or(cfg.Concurrency, 10)
	cfg.DrainTimeout = cmp.Or(cfg.DrainTimeout, 20*time.Second)
	var policy backoff.Policy
	policy.Max = cmp.Or(cfg.MaxBackoff, max(cfg.MinBackoff, 10*time.Second))
	policy.Min = cmp.Or(cfg.MinBackoff, min(policy.Max, 100*time.Millisecond))
	if err := cmp.Or(
		queue.invalid,
		checkRange("WorkerConfig.Concurrency", cfg.Concurrency, 0, math.MaxInt32),
		checkRange("WorkerConfig.Timeout", cfg.Timeout, 0, MaxDuration),
		checkRange("WorkerConfig.DrainTimeout", cfg.DrainTimeout, 0, MaxDuration),
		checkRange("WorkerConfig.MaxBackoff", cfg.MaxBackoff, 0, MaxDuration),
		checkRange("WorkerConfig.MinBackoff", policy.Min, 0, min(policy.Max, MaxDuration)),
	); err != nil {
		return nil, err
	}
	return &Worker[T]{queue, cfg, policy, cmp.Or(cfg.Logger, queue.broker.logger).With("queue", queue.name)}, nil
}

// cancelGrace is how long cancelled handlers have to return and hand back their messages.
const cancelGrace = time.Second

var errDrainTimeout = errors.New("exchange: the worker stopped, and its DrainTimeout passed")

// Run works until ctx ends, and outlasts Redis outages. Then it receives no
// more, lets running jobs finish, and returns nil. At DrainTimeout it cancels
// those that remain and releases their messages, at no cost to their deliveries.
//
// It returns an error if the queue does not exist, or if jobs are still
// unfinished a second after DrainTimeout. Their messages come again after the
// read timeout.
func (w *Worker[T]) Run(ctx context.Context) error {
	s := &shift[T]{Worker: w, changed: make(chan struct{}, 1), outage: backoff.Outage{Policy: w.backoff}}
	var cancelHandlers context.CancelCauseFunc
	var abandon context.CancelFunc
	s.settling, abandon = context.WithCancel(context.WithoutCancel(ctx))
	s.handling, cancelHandlers = context.WithCancelCause(s.settling)
	intake, stopIntake := context.WithCancel(ctx)

	var clock sync.WaitGroup
	defer clock.Wait()
	defer abandon()
	clock.Go(func() {
		defer abandon()
		<-intake.Done()
		_ = backoff.Sleep(s.settling, w.cfg.DrainTimeout) // cut short when Run returns
		cancelHandlers(errDrainTimeout)
		_ = backoff.Sleep(s.settling, cancelGrace)
	})

	err := s.receive(intake)
	stopIntake()
	return errors.Join(err, s.drain())
}

package consumer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/kafka"
)

const exitGrace = 500 * time.Millisecond // for goroutines to end

func (e *engine) run(ctx context.Context, connection sluice.Config) error {
	defer e.enter(stopped)
	if err := e.preflight(ctx, connection); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}

	// Handlers get the values of ctx, but outlive it for as long as the drain takes.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	e.life = life
	e.owned.Go(func() { e.routeUntil(life) })
	defer func() {
		e.enter(stopped)
		end()
		waitBriefly(e.owned.Wait)
	}()
	for {
		if rejoin, err := e.beMember(ctx, connection); !rejoin {
			return err
		}
	}
}

// beMember runs one client, from joining the group to leaving it. It reports
// whether a new client is to take its place.
func (e *engine) beMember(ctx context.Context, connection sluice.Config) (rejoin bool, err error) {
	connected, disconnect := context.WithCancel(e.life)
	defer disconnect()
	ready := make(chan struct{})
	options := e.clientOptions(connected, connection.Options, ready)
	connection.Options = nil // they are among the others, after the defaults that they may change
	client, err := kafka.NewClient(connection, options...)
	if err != nil {
		return false, err
	}
	e.mu.Lock()
	e.client, e.session = client, client.OptValue(kgo.SessionTimeout).(time.Duration)
	e.phase, e.faults.group = running, errNotJoined
	e.unlock()
	e.sizer.adopt(client)
	close(ready)

	var goroutines sync.WaitGroup
	polled := make(chan error, 1)
	intake, stopIntake := context.WithCancel(ctx)
	goroutines.Go(func() { polled <- e.pollUntil(intake) })
	goroutines.Go(func() { e.monitorUntil(intake) })
	goroutines.Go(func() { e.reuse.trimUntil(connected) })
	goroutines.Go(func() { e.commitUntil(connected) })
	var failure error
	select {
	case <-ctx.Done():
	case failure = <-polled:
	}
	stopIntake()

	e.enter(stopping)
	err = e.handOver(e.selectPartitions(func(*partition) bool { return true }), e.drain, cancelGrace)
	kafka.Leave(connected, client)
	disconnect()
	closed := func() { client.Close(); goroutines.Wait() }

	gone, rejoin := errors.AsType[topicGone](failure)
	if !rejoin {
		waitBriefly(closed)
		return false, errors.Join(failure, err)
	}
	closed()
	if err != nil {
		e.logger.Error("handover_incomplete", cause(err))
	}
	maps.DeleteFunc(e.starts, func(id topicPartition, _ int64) bool { return id.topic == gone.topic })
	return ctx.Err() == nil, nil
}

// preflight checks the servers and the topics, and finds the start offsets. It
// uses a client of its own, so that a failure does not disturb the group.
func (e *engine) preflight(ctx context.Context, connection sluice.Config) error {
	client, err := kafka.Connect(ctx, connection)
	if err != nil {
		return err
	}
	defer client.Close()
	required := slices.Concat(e.topics, e.routes.Retry)
	if e.router != nil {
		required = append(required, e.routes.DeadLetters)
	}
	if err := kafka.RequireTopics(ctx, client, required...); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kafka.StartTimeout)
	defer cancel()
	if err := e.pingStore(ctx); err != nil {
		return err
	}
	e.starts, err = e.findStarts(ctx, client)
	return err
}

func (e *engine) enter(phase phase) {
	e.mu.Lock()
	defer e.unlock()
	if e.phase = phase; phase != stopped {
		return
	}
	for _, r := range e.pool.idle {
		r.filled <- false
	}
	e.pool.idle = nil
	if e.alarm != nil {
		e.alarm.Stop()
	}
}

// waitBriefly gives up on goroutines that are stuck in the user's code.
func waitBriefly(wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		wait()
	}()
	select {
	case <-done:
	case <-time.After(exitGrace):
	}
}

package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/kafka"
)

const (
	leaveGrace = 1500 * time.Millisecond // to tell the group
	exitGrace  = time.Second             // for goroutines to end
)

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
	defer end()
	ctx, e.fail = context.WithCancelCause(ctx)
	defer e.fail(nil)
	e.life = life

	ready := make(chan struct{})
	client, err := kafka.NewClient(connection, e.clientOptions(life, connection.Options, ready)...)
	if err != nil {
		return err
	}
	e.client, e.session = client, client.OptValue(kgo.SessionTimeout).(time.Duration)
	e.enter(running)
	close(ready)
	e.owned.Go(func() { e.pollUntil(ctx) })
	e.owned.Go(func() { e.monitorUntil(ctx) })
	e.owned.Go(func() { e.commitUntil(life) })
	e.owned.Go(func() { e.routeUntil(life) })

	<-ctx.Done()
	e.enter(stopping)
	err = e.handOver(e.selectPartitions(func(*partition) bool { return true }), e.drain, cancelGrace)
	leaving, cancel := context.WithTimeout(life, leaveGrace)
	defer cancel()
	_ = client.LeaveGroupContext(leaving) // otherwise the session times out
	e.enter(stopped)
	end()
	e.awaitGoroutines()

	if failure, ok := errors.AsType[fatal](context.Cause(ctx)); ok {
		return errors.Join(failure.error, err)
	}
	return err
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
		required = append(required, e.routes.DeadLetter)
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
		r.wakeUp.send()
	}
	e.pool.idle = nil
	if e.alarm != nil {
		e.alarm.Stop()
	}
}

// awaitGoroutines closes the client and waits for everything that the engine
// started, except for what is stuck in the user's code.
func (e *engine) awaitGoroutines() {
	done := make(chan struct{})
	go func() {
		defer close(done)
		e.client.Close()
		e.owned.Wait()
	}()
	select {
	case <-done:
	case <-time.After(exitGrace):
	}
}

package exchange

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/guard"
	"github.com/sluice/sluice/internal/lease"
)

// work runs one job, and tells Redis how it went. It reports false if the
// worker stopped before Redis could be told.
func (s *shift[T]) work(d Delivery, until time.Time, timeout time.Duration, probe bool) (settled bool) {
	result := s.attempt(d, until, timeout)
	settle := s.judge(d, result, probe)
	for failures := 1; ; failures++ {
		err := settle(s.settling)
		if err == nil {
			return true
		}
		if !sluice.IsUnavailable(err) {
			s.log(slog.LevelWarn, "delivery_lost", d, err)
			return true
		}
		s.log(slog.LevelWarn, "settle_failed", d, err)
		if backoff.Sleep(s.settling, s.backoff.Delay(failures)) != nil {
			return false
		}
	}
}

// attempt decodes and handles a delivery, which it extends meanwhile.
func (s *shift[T]) attempt(d Delivery, until time.Time, timeout time.Duration) (err error) {
	ctx, cancel := context.WithCancelCause(s.handling)
	defer cancel(nil)
	keeper := lease.Keep(until, func(ctx context.Context) (time.Time, error) {
		asked := time.Now()
		err := s.queue.Extend(ctx, timeout, d.Receipt)
		if err != nil && !sluice.IsUnavailable(err) {
			err = fmt.Errorf("%w: %w", lease.ErrLost, err)
		}
		return heldUntil(asked, timeout), err
	}, cancel)
	defer keeper.Stop()
	// A handler that outlives Run must not keep its message from other workers.
	defer context.AfterFunc(s.settling, keeper.Stop)()

	if s.cfg.Timeout > 0 {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, s.cfg.Timeout)
		defer stop()
	}
	job := &Job[T]{Delivery: d}
	if err := s.decode(ctx, job); err != nil {
		if ctx.Err() == nil && !sluice.IsUnavailable(err) {
			return sluice.Permanent(err)
		}
		return err
	}
	defer guard.Recover(&err)
	return s.cfg.Handler(ctx, job)
}

func (s *shift[T]) decode(ctx context.Context, job *Job[T]) (err error) {
	defer guard.Recover(&err)
	record := sluice.Record{Position: sluice.Position{Topic: s.queue.name}, Value: job.Body, Headers: job.Headers}
	return s.cfg.Codec.Decode(ctx, &record, &job.Value)
}

// judge turns a job's result into the call to Redis that settles it.
func (s *shift[T]) judge(d Delivery, result error, probe bool) func(context.Context) error {
	var v verdict
	var delay time.Duration
	switch {
	case result == nil:
		s.reached(probe)
		return func(ctx context.Context) error { return s.queue.Delete(ctx, d.Receipt) }
	case s.handling.Err() != nil:
		v = refund
	case sluice.IsUnavailable(result):
		// It stays away past the next probe, so that one message cannot fake an outage.
		v, delay = refund, min(2*s.hold(d, result, probe), MaxDuration)
	case sluice.IsPermanent(result):
		s.reached(probe)
		v = reject
	default:
		s.reached(probe)
		v, delay = retry, s.backoff.Delay(d.Count)
	}
	return func(ctx context.Context) error {
		buried, err := s.queue.release(ctx, v, delay, result.Error(), d.Receipt)
		switch {
		case errors.Is(err, ErrNoDeadQueue):
			s.log(slog.LevelError, "job_blocked", d, result)
			_, err = s.queue.release(ctx, retry, s.backoff.Longest(), "", d.Receipt)
		case buried:
			s.log(slog.LevelWarn, "dead_lettered", d, result)
		case v != refund && !sluice.IsUnavailable(err):
			s.log(slog.LevelWarn, "job_failed", d, result)
		}
		return err
	}
}

// hold notes that a job found something unavailable, and returns the time to the next probe.
func (s *shift[T]) hold(d Delivery, cause error, probe bool) (pause time.Duration) {
	var began bool
	s.update(func() {
		began = s.outage.Fail(time.Now(), cause, probe)
		pause = max(time.Until(s.outage.ProbeAt()), 0)
	})
	if began || probe {
		s.log(slog.LevelError, "dependency_unavailable", d, cause)
	}
	return pause
}

// reached ends an outage if it was a probe that got an answer.
func (s *shift[T]) reached(probe bool) {
	if !probe {
		return
	}
	var ended bool
	s.update(func() { ended = s.outage.End() })
	if ended {
		s.logger.InfoContext(s.settling, "dependency_recovered")
	}
}

func (s *shift[T]) log(level slog.Level, event string, d Delivery, err error) {
	s.logger.Log(s.settling, level, event, "id", d.ID, "sequence", d.Sequence, "delivery", d.Count, "error", err, guard.Stack(err))
}

package exchange

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backoff"
)

// shift is one call of [Worker.Run].
type shift[T any] struct {
	*Worker[T]
	handling context.Context // ends at DrainTimeout
	settling context.Context // ends cancelGrace later
	changed  chan struct{}   // signalled after a change to what mu guards

	mu        sync.Mutex
	running   int // jobs started and not yet settled
	abandoned int // jobs whose outcome Redis had not been told when settling ended
	outage    backoff.Outage
}

// receive starts jobs until ctx ends or the queue is gone.
func (s *shift[T]) receive(ctx context.Context) error {
	for failures := 0; ; {
		room, probe := s.admit(ctx)
		if room == 0 {
			return nil
		}
		// Not under ctx: a receive that is cut short would strand what it took.
		got, err := s.queue.take(s.settling, takeRequest{listen: true, apart: true}, room)
		if len(got.deliveries) > 0 {
			err = s.start(ctx, got, probe)
		} else if err == nil {
			err = s.queue.await(ctx, got.rung, got.idle)
		}
		switch {
		case err == nil || ctx.Err() != nil:
			failures = 0
		case sluice.IsUnavailable(err):
			failures++
			s.logger.WarnContext(ctx, "receive_failed", "error", err)
			_ = backoff.Sleep(ctx, s.backoff.Delay(failures)) // admit notices that ctx has ended
		default:
			return err
		}
	}
}

// admit waits until jobs may start, and says how many: none once ctx has ended,
// and one probe at a time during an outage.
func (s *shift[T]) admit(ctx context.Context) (room int, probe bool) {
	for ctx.Err() == nil {
		s.mu.Lock()
		room, probe = s.cfg.Concurrency-s.running, s.outage.Cause() != nil
		probeAt := s.outage.ProbeAt()
		s.mu.Unlock()

		var probeDue <-chan time.Time
		switch {
		case room == 0:
		case !probe:
			return room, false
		case time.Until(probeAt) <= 0:
			return 1, true
		default:
			probeDue = time.After(time.Until(probeAt))
		}
		select {
		case <-s.changed:
		case <-probeDue:
		case <-ctx.Done():
		}
	}
	return 0, false
}

// start runs the jobs, or hands them back if a stop or an outage began while they were on their way.
func (s *shift[T]) start(ctx context.Context, got taken, probe bool) error {
	var held bool
	s.update(func() {
		if probe {
			s.outage.Probe(time.Now())
		}
		if held = ctx.Err() != nil || !probe && s.outage.Cause() != nil; !held {
			s.running += len(got.deliveries)
		}
	})
	if held {
		return s.queue.handBack(s.settling, receipts(got.deliveries))
	}
	for _, d := range got.deliveries {
		go func() {
			abandoned := 0
			defer s.update(func() { s.running, s.abandoned = s.running-1, s.abandoned+abandoned })
			if !s.work(d, got.until, got.timeout, probe) {
				abandoned = 1
			}
		}()
	}
	return nil
}

func (s *shift[T]) update(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// drain waits for the running jobs, for as long as they may settle.
func (s *shift[T]) drain() error {
	for {
		s.mu.Lock()
		unfinished := s.running + s.abandoned
		s.mu.Unlock()
		if unfinished == 0 {
			return nil
		}
		if s.settling.Err() != nil {
			return fmt.Errorf("exchange: queue %q: stopped with %d unfinished job(s), whose messages come again after the read timeout", s.queue.name, unfinished)
		}
		select {
		case <-s.changed:
		case <-s.settling.Done():
		}
	}
}

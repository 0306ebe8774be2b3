package producer

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/outgoing"
)

// callbacks is the part of the buffer that holds outcomes for SendAsync. They
// have a goroutine of their own, since franz-go's would deadlock on a callback
// that sends.
type callbacks struct {
	queue   []*entry
	calling bool // the goroutine is running

	unheard      int // failures without a callback since the last flush
	firstUnheard error
}

// queueCallback needs the lock.
func (b *buffer) queueCallback(e *entry) {
	b.uncalled += e.cost()
	b.queue = append(b.queue, e)
	if !b.calling {
		b.calling = true
		go b.runCallbacks()
	}
}

// rejectAsync reports a message that never entered the buffer.
func (b *buffer) rejectAsync(ctx context.Context, callback func(sluice.Position, error), err error) {
	// Reports take memory too, so they wait for room if they can.
	if b.lockWithRoom(ctx) != nil {
		b.mu.Lock()
	}
	defer b.mu.Unlock()
	e := newEntry()
	e.callback, e.err = callback, err
	b.queueCallback(e)
}

// callbacksDone returns a channel that closes once the callbacks now queued have returned.
func (b *buffer) callbacksDone() <-chan struct{} {
	done := make(chan struct{})
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.calling {
		close(done)
		return done
	}
	e := newEntry()
	e.callback = func(sluice.Position, error) { close(done) }
	b.queueCallback(e)
	return done
}

func (b *buffer) runCallbacks() {
	var run []*entry
	for {
		b.mu.Lock()
		run, b.queue = b.queue, run[:0]
		if len(run) == 0 {
			b.calling = false
			b.mu.Unlock()
			return
		}
		b.mu.Unlock()
		for part := range slices.Chunk(run, 1024) {
			freed := b.call(part)
			b.mu.Lock()
			b.uncalled -= freed
			b.offerRoom()
			b.mu.Unlock()
		}
		clear(run)
	}
}

// call delivers outcomes and returns the cost of their entries.
//
//go:noinline
func (b *buffer) call(run []*entry) (freed int) {
	for len(run) > 0 {
		n := 1
		if e := run[0]; e.callback != nil {
			outgoing.Notify(b.log, e.callback, e.Position(e.err), e.err)
		} else {
			for n < len(run) && run[n].callback == nil {
				n++
			}
			b.noteUnheard(n, e.err)
		}
		for _, e := range run[:n] {
			freed += e.cost()
			e.recycle()
		}
		run = run[n:]
	}
	return freed
}

// inCallback reports whether a callback is among the callers. A callback has no
// context that could say so. It is asked only by those who are about to wait.
func inCallback() bool {
	call := reflect.ValueOf((*buffer).call).Pointer()
	var stack [64]uintptr
	for skip := 0; ; skip += len(stack) {
		n := runtime.Callers(skip, stack[:])
		for _, pc := range stack[:n] {
			if f := runtime.FuncForPC(pc - 1); f != nil && f.Entry() == call {
				return true
			}
		}
		if n < len(stack) {
			return false
		}
	}
}

func (b *buffer) noteUnheard(count int, first error) {
	b.log.Error("send_failed", "count", count, "error", first)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.unheard == 0 {
		b.firstUnheard = first
	}
	b.unheard += count
}

func (b *buffer) takeUnheard() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	count, first := b.unheard, b.firstUnheard
	if count == 0 {
		return nil
	}
	b.unheard, b.firstUnheard = 0, nil
	return fmt.Errorf("%d messages sent without a callback failed, first: %w", count, first)
}

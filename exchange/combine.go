package exchange

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

// Redis spends far more on starting a script than on one more message in it, so
// small calls that meet on a queue travel together.
const (
	smallCount = 32       // messages or receipts, from which a call travels alone
	smallBytes = 64 << 10 // likewise
	mostCalls  = 64       // that travel together
)

// combiner makes one call to Redis of the calls that reach a queue while the one
// before is in flight. A call that meets no other waits for nothing.
type combiner[Request, Result any] struct {
	// run serves requests as if in turn, and gives a result for each or one error for all.
	run func(q *Queue, ctx context.Context, requests []Request) ([]Result, error)

	mu sync.Mutex
	// waiting has an entry, perhaps empty, for just those queues that a goroutine is flushing.
	waiting map[string][]*call[Request, Result]
}

type call[Request, Result any] struct {
	ctx     context.Context
	request Request
	flight  *flight // nil while it waits; guarded by the combiner's mu

	done   chan struct{} // closed once the fields below are set
	result Result
	err    error
}

// flight is a call to Redis. It is cancelled only when all its callers have left.
type flight struct {
	callers int
	cancel  context.CancelFunc
}

// do may still read the request after it has returned because ctx ended.
func (c *combiner[Request, Result]) do(ctx context.Context, q *Queue, request Request) (none Result, _ error) {
	if err := ctx.Err(); err != nil {
		return none, redisError(err)
	}
	mine := &call[Request, Result]{ctx: ctx, request: request, done: make(chan struct{})}
	c.mu.Lock()
	if c.waiting == nil {
		c.waiting = map[string][]*call[Request, Result]{}
	}
	others, flushing := c.waiting[q.name]
	c.waiting[q.name] = append(others, mine)
	c.mu.Unlock()
	if !flushing {
		go c.flush(q)
	}

	select {
	case <-mine.done:
		return mine.result, mine.err
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if mine.flight == nil {
		c.waiting[q.name] = slices.DeleteFunc(c.waiting[q.name], func(other *call[Request, Result]) bool { return other == mine })
	} else if mine.flight.callers--; mine.flight.callers == 0 {
		mine.flight.cancel()
	}
	return none, redisError(ctx.Err())
}

// flush serves a queue's calls until it finds none waiting.
func (c *combiner[Request, Result]) flush(q *Queue) {
	for served := true; served; {
		cleared := q.runway.enter()
		runtime.Gosched() // callers that were woken together can join one flight
		served = c.fly(q)
		if cleared {
			<-q.runway
		}
	}
}

// fly serves the calls that have waited longest, or reports that there are none.
func (c *combiner[Request, Result]) fly(q *Queue) (served bool) {
	c.mu.Lock()
	waiting := c.waiting[q.name]
	if len(waiting) == 0 {
		delete(c.waiting, q.name)
		c.mu.Unlock()
		return false
	}
	calls := waiting[:min(len(waiting), mostCalls)]
	c.waiting[q.name] = waiting[len(calls):]
	ctx, cancel := context.WithCancel(context.WithoutCancel(calls[0].ctx))
	defer cancel()
	f, requests := &flight{len(calls), cancel}, make([]Request, len(calls))
	for i, call := range calls {
		call.flight, requests[i] = f, call.request
	}
	c.mu.Unlock()

	results, err := c.run(q, ctx, requests)
	for i, call := range calls {
		if call.err = err; err == nil {
			call.result = results[i]
		}
		close(call.done)
	}
	return true
}

// runway has a queue's sends, receives and deletes take turns. Whoever is in
// flight with one is apt to make another next, so flights that wait for them are
// fewer and fuller. That pays only while Redis is near, so the wait is short.
type runway chan struct{}

const runwayWait = 500 * time.Microsecond

// enter reports whether the runway was had, and so must be left.
func (r runway) enter() bool {
	select {
	case r <- struct{}{}:
		return true
	default:
	}
	select {
	case r <- struct{}{}:
		return true
	case <-time.After(runwayWait):
		return false
	}
}

package exchange

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Redis spends far more on a round trip and on starting a script than on one
// more message in it, so small calls that meet on a queue travel together.
const (
	smallCount = 32       // messages or receipts, from which a call travels alone
	smallBytes = 64 << 10 // likewise
	mostCalls  = 64       // that travel together

	// patience is how long calls wait for a flight of another kind. Taking turns
	// pays only while Redis is near.
	patience = 500 * time.Microsecond
)

// kind is what a call does. Kinds take turns in the order in which a caller is
// apt to make them, so callers fall into step, and flights are few and full.
type kind int

const (
	sending kind = iota
	receiving
	deleting
	kinds
)

// call is one small send, receive or delete.
type call struct {
	kind kind
	args []string // a send's values, or a delete's receipts
	most int      // messages that a receive takes

	// Its answer:
	alone      bool // it was not served, and must be made by itself
	deliveries []Delivery
	stale      []Receipt
}

func allArgs(calls []*call) []string {
	all := make([]string, 0, len(calls))
	for _, c := range calls {
		all = append(all, c.args...)
	}
	return all
}

// flight is one call to Redis for calls of one kind. It ends when its last
// caller leaves, with or without an answer. By then the others have made their
// next calls, which fill the next flight.
type flight struct {
	kind   kind
	calls  []*call // fixed once it has taken off
	aboard int     // callers who have not left since it took off, and zero before

	ctx       context.Context
	end       context.CancelFunc
	abandoned bool // it ended unanswered; fixed once ctx is done

	// answered gets one token once err and the calls' answers are set, which each
	// caller passes on. Woken all at once, they would contend for the same locks.
	answered chan struct{}
	err      error
}

// combiner makes one call to Redis of the calls that reach a queue while others
// are in flight. A call that meets no other waits for nothing.
type combiner struct {
	// serve answers calls of one kind as if in turn, or gives one error for all.
	serve [kinds]func(q *Queue, ctx context.Context, calls []*call) error

	mu    sync.Mutex       // guards the lanes, and their flights' calls and aboard
	lanes map[string]*lane // of the queues that have calls
}

// lane holds the flights of one queue. Whenever one could take off, a pilot is
// free or the relief timer runs.
type lane struct {
	*combiner
	queue   *Queue
	waiting [kinds][]*flight // oldest first; none is empty
	flying  [kinds]bool
	last    kind        // that took off
	size    int         // of that flight, and so probably of the next
	free    int         // pilots on their way to takeOff
	relief  *time.Timer // sends a pilot who does not wait for other kinds
}

// do returns once the call is answered or ctx ends. After an error the call may
// still be in use.
func (c *combiner) do(ctx context.Context, q *Queue, mine *call) error {
	if err := ctx.Err(); err != nil {
		return redisError(err)
	}
	l, f := c.join(ctx, q, mine)
	defer l.leave(f, mine)
	select {
	case <-f.answered:
		f.answered <- struct{}{}
		return f.err
	case <-ctx.Done():
		return redisError(ctx.Err())
	}
}

func (c *combiner) join(ctx context.Context, q *Queue, mine *call) (*lane, *flight) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.lanes[q.name]
	if l == nil {
		l = &lane{combiner: c, queue: q}
		c.lanes[q.name] = l
	}
	waiting := l.waiting[mine.kind]
	if len(waiting) == 0 || len(waiting[len(waiting)-1].calls) == mostCalls {
		f := &flight{kind: mine.kind, answered: make(chan struct{}, 1), calls: make([]*call, 0, l.size)}
		f.ctx, f.end = context.WithCancel(context.WithoutCancel(ctx))
		waiting = append(waiting, f)
		l.waiting[mine.kind] = waiting
		l.tend()
	}
	f := waiting[len(waiting)-1]
	f.calls = append(f.calls, mine)
	return l, f
}

func (l *lane) leave(f *flight, mine *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f.aboard > 0 {
		if f.aboard--; f.aboard == 0 {
			l.land(f)
		}
	} else if f.calls = without(f.calls, mine); len(f.calls) == 0 {
		l.waiting[f.kind] = without(l.waiting[f.kind], f)
		l.tend()
	}
}

func (l *lane) land(f *flight) {
	l.flying[f.kind] = false
	select {
	case <-f.answered:
		l.free++
	default: // the client may be slow to give the call up, so another pilot goes on
		f.abandoned = true
	}
	f.end()
	l.tend()
}

func without[E comparable](list []E, gone E) []E {
	return slices.DeleteFunc(list, func(e E) bool { return e == gone })
}

// next is the kind whose turn it is, if any could take off.
func (l *lane) next() (k kind, ready bool) {
	for i := range kinds {
		if k = (l.last + 1 + i) % kinds; len(l.waiting[k]) > 0 && !l.flying[k] {
			return k, true
		}
	}
	return 0, false
}

func (l *lane) busy() bool { return slices.Contains(l.flying[:], true) }

// tend sees to it that waiting flights take off, and drops a lane that is idle.
func (l *lane) tend() {
	switch _, ready := l.next(); {
	case l.free > 0: // takeOff will call again
	case ready && !l.busy():
		l.free++
		go l.pilot(false)
	case ready && l.relief == nil:
		l.relief = time.AfterFunc(patience, l.relieve)
	case !ready:
		l.cancelRelief()
		if !l.busy() && l.lanes[l.queue.name] == l { // a late relief may find a newer lane
			delete(l.lanes, l.queue.name)
		}
	}
}

func (l *lane) cancelRelief() {
	if l.relief != nil {
		l.relief.Stop()
		l.relief = nil
	}
}

func (l *lane) relieve() {
	l.mu.Lock()
	l.cancelRelief()
	l.free++
	l.mu.Unlock()
	l.pilot(true)
}

// pilot serves flights until none may take off. An urgent one, who has waited
// long enough or has just found Redis to be far, does not wait for other kinds.
func (l *lane) pilot(urgent bool) {
	for {
		f := l.takeOff(urgent)
		if f == nil {
			return
		}
		began := time.Now()
		f.err = l.serve[f.kind](l.queue, f.ctx, f.calls)
		urgent = time.Since(began) >= patience
		f.answered <- struct{}{}
		if <-f.ctx.Done(); f.abandoned {
			return
		}
	}
}

func (l *lane) takeOff(urgent bool) *flight {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.tend()
	l.free--
	k, ready := l.next()
	if !ready || l.busy() && !urgent {
		return nil
	}
	l.cancelRelief()
	f := l.waiting[k][0]
	l.waiting[k] = slices.Delete(l.waiting[k], 0, 1)
	f.aboard = len(f.calls)
	l.flying[k], l.last, l.size = true, k, f.aboard
	return f
}

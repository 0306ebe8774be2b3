package producer

import (
	"context"
	"fmt"
	"time"
)

// stage is the part of the buffer that gathers entries for the clients. Handing
// them over in short runs, from one goroutine at a time, keeps concurrent senders
// off franz-go's locks and spares them most readings of the clock. Full runs are
// handed over in the background, while their sender encodes the next.
type stage struct {
	staged  []*entry // counted as in flight
	spare   []*entry
	now     time.Time // when the latest few entries came
	timer   *time.Timer
	timing  bool // the timer is set
	feeding bool // a goroutine is handing entries over
	due     bool // staged is to be handed over, however short
	urgent  bool // and must not linger in the clients
}

const (
	stageLength = 512
	stampEvery  = 64
	stageWait   = time.Millisecond
)

// stamp gives an entry that has no time the present one. It needs the lock.
func (b *buffer) stamp(e *entry) {
	if len(b.staged)%stampEvery == 0 {
		b.now = time.Now()
	}
	if e.Timestamp.IsZero() {
		e.Timestamp = b.now
	}
}

// push stages an entry. It needs the lock.
func (b *buffer) push(e *entry) {
	b.staged = append(b.staged, e)
	if len(b.staged) >= stageLength || e.topic.client.linger < stageWait {
		b.due = true
	} else if !b.timing {
		b.timing = true
		b.timer.Reset(stageWait)
	}
}

func (b *buffer) onTimer() {
	b.mu.Lock()
	b.timing = false
	b.mu.Unlock()
	b.nudge()
}

// nudge has what is staged handed over.
func (b *buffer) nudge() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.due = true
	b.feed()
}

// hurry has everything that is buffered sent now, because someone waits for it.
func (b *buffer) hurry() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.due, b.urgent = true, true
	b.feed()
}

// feed hands over what is due, unless another goroutine will. It needs the
// lock, and lets go of it meanwhile.
func (b *buffer) feed() {
	if !b.due || b.feeding {
		return
	}
	b.feeding = true
	if b.urgent || len(b.staged) < stageLength {
		b.handOver()
	}
	if b.feeding = b.due; b.feeding { // a sender does not stay to work for others
		go b.feedOn()
	}
}

// feedOn hands over until nothing is due.
func (b *buffer) feedOn() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.due {
		b.handOver()
	}
	b.feeding = false
}

// handOver is for the goroutine that is feeding. It needs the lock, and lets go of it meanwhile.
func (b *buffer) handOver() {
	run, urgent := b.staged, b.urgent
	b.staged, b.due, b.urgent = b.spare, false, false
	b.mu.Unlock()
	b.produce(run)
	if urgent {
		b.clients.hurry()
	}
	clear(run)
	b.mu.Lock()
	b.spare = run[:0]
}

// produce hands over entries that are counted as in flight, which keeps their topic's client in place.
func (b *buffer) produce(run []*entry) {
	for _, e := range run {
		if b.life.Err() != nil { // even a closed client would call the user's partitioner and hooks
			b.answered(e, errLeftStaged)
			continue
		}
		e.topic.client.Produce(context.Background(), &e.Record.Record, e.promise)
	}
}

var errLeftStaged = fmt.Errorf("not sent: %w", ErrClosed)

package producer

import (
	"context"
	"time"
)

// stage is the part of the buffer that gathers entries for the clients. Handing
// them over in short runs, from one goroutine at a time, keeps concurrent senders
// off franz-go's locks and spares them most readings of the clock.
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
	stageLength = 64
	stageWait   = time.Millisecond
)

// stamp gives an entry that has no time the present one. It needs the lock.
func (b *buffer) stamp(e *entry) {
	if len(b.staged)%stageLength == 0 {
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
	run, urgent := b.staged, b.urgent
	b.staged, b.feeding, b.due, b.urgent = b.spare, true, false, false
	b.mu.Unlock()
	produce(run)
	if urgent {
		b.clients.hurry()
	}
	clear(run)
	b.mu.Lock()
	b.spare, b.feeding = run[:0], false
	if b.due { // a sender does not stay to work for others
		go b.nudge()
	}
}

// produce hands over entries that are counted as in flight, which keeps their topic's client in place.
func produce(run []*entry) {
	for _, e := range run {
		e.topic.client.Produce(context.Background(), &e.Record.Record, e.promise)
	}
}

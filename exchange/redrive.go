package exchange

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

// redriveHold is how long a redrive hides the messages that it has looked at.
const redriveHold = time.Minute

// Redrive moves the ready messages of a dead queue back to the end of the
// queues in which they died, where their deliveries count from 1 again. It looks
// at no more messages than were ready when it began, so it ends even if they
// die again.
//
// It returns how many it moved. A message stays if its queue is full or gone, or
// if it was sent here and never died; the error then gives one such cause.
func (q *Queue) Redrive(ctx context.Context) (moved int, err error) {
	stats, err := q.Stats(ctx)
	r := redrive{dead: q}
	for left := stats.Ready; left > 0 && err == nil; {
		var got taken
		if got, err = q.take(ctx, takeRequest{apart: true, timeout: redriveHold}, left); len(got.deliveries) == 0 {
			break
		}
		left -= len(got.deliveries)
		err = r.move(ctx, got.deliveries)
	}
	return r.moved, cmp.Or(err, q.handBack(ctx, r.kept), r.cause)
}

type redrive struct {
	dead  *Queue
	moved int
	kept  []Receipt // of messages that stay, hidden until the end so that they are passed over
	cause error     // why one of those stays
}

func (r *redrive) move(ctx context.Context, deliveries []Delivery) error {
	bySource := map[string][]Receipt{}
	for _, d := range deliveries {
		bySource[d.DeadFrom] = append(bySource[d.DeadFrom], d.Receipt)
	}
	for _, source := range slices.Sorted(maps.Keys(bySource)) {
		receipts := bySource[source]
		if source == "" {
			r.keep(receipts, refuse(ErrUnroutable, "queue %q holds a message that was sent to it, so it has no queue to go back to", r.dead.name))
			continue
		}
		b := r.dead.broker
		args, _ := withReceipts(receipts) // one receive is within the limit
		status, answer, err := b.run(ctx, redriveScript, slices.Concat(r.dead.keys, b.queueKeys(source)), args)
		switch {
		case err != nil:
			return err
		case status == statusNoQueue:
			r.keep(receipts, noQueue(source))
		case len(answer.list(1)) > 0:
			r.keep(texts[Receipt](answer.list(1)), refuse(ErrFull, "queue %q has no room under its MaxLength for all its dead messages", source))
		}
		r.moved += int(answer.number(0))
	}
	return nil
}

func (r *redrive) keep(receipts []Receipt, cause error) {
	r.kept, r.cause = append(r.kept, receipts...), cmp.Or(r.cause, cause)
}

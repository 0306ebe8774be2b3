package exchange

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Delete removes the messages of running deliveries for good. It deletes those
// it can, and lists the other receipts in a [*StaleError].
func (q *Queue) Delete(ctx context.Context, receipts ...Receipt) error {
	args, err := withReceipts(receipts)
	if err != nil || len(receipts) == 0 {
		return err
	}
	if len(receipts) >= smallCount {
		stale, err := q.delete(ctx, args)
		return cmp.Or(err, q.staleError(stale))
	}
	c := &call{kind: deleting, args: args}
	if err := q.broker.small.do(ctx, q, c); err != nil {
		return err
	}
	return q.staleError(c.stale)
}

func (q *Queue) delete(ctx context.Context, receipts []string) (stale []Receipt, err error) {
	args := append(append(make([]string, 0, 1+len(receipts)), ""), receipts...)
	if slices.Equal(receipts, series(receipts[0], len(receipts))) {
		args[0] = receipts[0]
		for i, receipt := range receipts {
			args[1+i] = receipt[sequenceAt:]
		}
	}
	_, r, err := q.run(ctx, deleteScript, q.keys[:2], args)
	return texts[Receipt](r.list(0)), err
}

// deleteTogether finds the stale receipts of each of several calls. A receipt
// that two of them hold is stale for the second.
func (q *Queue) deleteTogether(ctx context.Context, calls []*call) error {
	all := allArgs(calls)
	slices.Sort(all) // as they lie in Redis, if they were received together
	refused, err := q.delete(ctx, all)
	if len(refused) == 0 && len(slices.Compact(all)) == len(all) {
		return err
	}
	spent := make(map[string]bool, len(all))
	for _, receipt := range refused {
		spent[string(receipt)] = true
	}
	for _, c := range calls {
		for _, receipt := range c.args {
			if spent[receipt] {
				c.stale = append(c.stale, Receipt(receipt))
			}
		}
		for _, receipt := range c.args {
			spent[receipt] = true
		}
	}
	return err
}

// Extend sets the timeout of running deliveries to end after d from now. Their
// receipts stay the same. It reports stale ones as [Queue.Delete] does.
func (q *Queue) Extend(ctx context.Context, d time.Duration, receipts ...Receipt) error {
	args, err := withReceipts(receipts, milliseconds(d))
	if err := cmp.Or(err, checkRange("the extension", d, time.Millisecond, MaxDuration)); err != nil || len(receipts) == 0 {
		return err
	}
	_, r, err := q.run(ctx, extendScript, q.keys, args)
	return cmp.Or(err, q.staleError(texts[Receipt](r.list(0))))
}

// Release ends running deliveries, so that their messages come again after the
// delay, or go to the dead queue if this was their last delivery. It reports
// stale receipts as [Queue.Delete] does.
func (q *Queue) Release(ctx context.Context, delay time.Duration, receipts ...Receipt) error {
	_, err := q.release(ctx, retry, delay, "it was released on its last delivery", receipts...)
	return err
}

// Reject moves the messages of running deliveries to the dead queue with the
// reason, or returns [ErrNoDeadQueue]. It reports stale receipts as [Queue.Delete] does.
func (q *Queue) Reject(ctx context.Context, reason string, receipts ...Receipt) error {
	_, err := q.release(ctx, reject, 0, reason, receipts...)
	return err
}

// verdict is how a delivery ends without a delete.
type verdict string

const (
	retry  verdict = "retry"  // it counts
	refund verdict = "refund" // it does not count
	reject verdict = "reject" // it was the last
)

// release ends deliveries, and reports whether any message went to the dead queue.
func (q *Queue) release(ctx context.Context, v verdict, delay time.Duration, reason string, receipts ...Receipt) (buried bool, err error) {
	args, err := withReceipts(receipts, "", q.name, string(v), milliseconds(delay), oneLine(reason))
	if err := cmp.Or(err, checkRange("the delay", delay, 0, MaxDuration)); err != nil || len(receipts) == 0 {
		return false, err
	}
	status, r, err := q.runBurying(ctx, releaseScript, args)
	if status == statusNoDeadQueue {
		return false, refuse(ErrNoDeadQueue, "queue %q has no DeadQueue to reject a message to", q.name)
	}
	return r.number(1) > 0, cmp.Or(err, q.staleError(texts[Receipt](r.list(0))))
}

// handBack undoes deliveries that were not used. One that has timed out is back already.
func (q *Queue) handBack(ctx context.Context, receipts []Receipt) error {
	for chunk := range slices.Chunk(receipts, MaxPerCall) {
		if _, err := q.release(ctx, refund, 0, "", chunk...); err != nil && !errors.Is(err, ErrStaleReceipt) {
			return err
		}
	}
	return nil
}

func receipts(deliveries []Delivery) []Receipt {
	all := make([]Receipt, len(deliveries))
	for i, d := range deliveries {
		all[i] = d.Receipt
	}
	return all
}

// withReceipts returns a script's arguments followed by the receipts.
func withReceipts(receipts []Receipt, first ...string) ([]string, error) {
	if len(receipts) > MaxPerCall {
		return nil, refuse(ErrInvalid, "%d receipts are more than the limit of %d in one call", len(receipts), MaxPerCall)
	}
	args := append(make([]string, 0, len(first)+len(receipts)), first...)
	for _, receipt := range receipts {
		args = append(args, string(receipt))
	}
	return args, nil
}

func (q *Queue) staleError(stale []Receipt) error {
	if len(stale) > 0 {
		return &StaleError{q.name, stale}
	}
	return nil
}

// oneLine cuts a reason to size and makes it printable.
func oneLine(reason string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(reason[:min(len(reason), maxReason)], ""))
}

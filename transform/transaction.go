package transform

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/outgoing"
	"github.com/sluice/sluice/producer"
)

// transaction is what has been gathered for one commit. Kafka hears of it only
// once it is complete.
type transaction struct {
	inputs  []input
	records []*outgoing.Record // beyond its length are ones to use again
	bytes   int

	stalled bool           // something that every input needs is unavailable
	streak  backoff.Streak // the loop's, from before this transaction
}

type input struct {
	*kgo.Record
	end    int      // in records, of its own and those of earlier inputs
	letter *trouble // set if its one record is a dead letter
}

// recordOverhead is about what this package and franz-go hold for a record beside its bytes.
const recordOverhead = 400

// add encodes a message as the transaction's next record.
func add[T any](ctx context.Context, txn *transaction, e *outgoing.Encoder[T], m *producer.Message[T]) error {
	n := len(txn.records)
	records := slices.Grow(txn.records, 1)[:n+1]
	if records[n] == nil {
		records[n] = new(outgoing.Record)
	}
	records[n].Reset()
	if err := e.Encode(ctx, (*outgoing.Message[T])(m), records[n]); err != nil {
		return err
	}
	txn.records, txn.bytes = records, txn.bytes+records[n].Bytes()+recordOverhead
	return nil
}

// cut gives the records from the nth on their outcome, and removes them.
func (l *loop) cut(n int, outcome error) {
	for _, r := range l.txn.records[n:] {
		r.Observe(l.log, outcome)
		l.txn.bytes -= r.Bytes() + recordOverhead
	}
	l.txn.records = l.txn.records[:n]
}

var (
	errMoved   = errors.New("the transaction was aborted, because partitions changed hands")
	errAborted = errors.New("the transaction was aborted, because Kafka did not take its offsets")
)

// settle commits or aborts what was gathered. An error means that the member cannot go on.
func (l *loop) settle(stopping context.Context) error {
	if !l.member.moved.Load() && !slices.ContainsFunc(l.lanes, func(ln *lane) bool { return ln.taken > 0 }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(l.life, l.member.timeout)
	defer cancel()
	failed, cause := l.write(ctx)
	committed, err := l.end(cause == nil)
	if committed {
		l.committed()
		return nil
	}
	switch {
	case errors.Is(err, errMoved):
		cause, err = errMoved, nil
	case cause == nil && l.member.moved.Load():
		cause = errMoved
	case cause == nil && err == nil:
		cause = errAborted
	}
	l.aborted(failed, cause, err)

	switch failure := errors.Join(cause, err); {
	case errors.Is(failure, kerr.ProducerFenced) && l.namedID != "" && ctx.Err() == nil:
		// A new client would take the id back from its successor. A transaction that
		// outlasted its timeout is fenced too, but by the broker.
		return fatal{fmt.Errorf("id %q: %w: %w", l.id, producer.ErrFenced, failure)}
	case err != nil, outgoing.IsGone(cause), stopping.Err() != nil && !errors.Is(cause, errMoved):
		return failure
	}
	return nil
}

// write opens the transaction and has its records acknowledged, which ending it
// would not check. If it was a record that failed, that one's index is not negative.
func (l *loop) write(ctx context.Context) (failed int, err error) {
	if l.member.moved.Load() {
		return -1, errMoved
	}
	if err := l.member.Begin(); err != nil {
		return -1, err
	}
	if failed, err := l.member.writer.Write(ctx, l.member.Client(), l.txn.records); err != nil {
		return failed, err
	}
	return -1, nil
}

// end commits or aborts. After an abort the client goes back to the committed offsets.
func (l *loop) end(commit bool) (committed bool, err error) {
	ctx, cancel := context.WithTimeout(l.life, l.member.timeout)
	defer cancel()
	committed, err = l.member.End(kgo.PreTxnCommitFnContext(ctx, l.narrow), kgo.TransactionEndTry(commit))
	if err != nil {
		return false, fmt.Errorf("ending a transaction: %w", err)
	}
	return committed, nil
}

// narrow makes a commit of all that was polled into one of just what was taken.
// It fails if a partition is missing, whose outputs would commit without their offset.
func (l *loop) narrow(req *kmsg.TxnOffsetCommitRequest) error {
	last := l.lastTaken()
	topics := req.Topics[:0]
	for _, topic := range req.Topics {
		partitions := topic.Partitions[:0]
		for _, p := range topic.Partitions {
			id := topicPartition{topic.Topic, p.Partition}
			if r := last[id]; r != nil {
				p.Offset, p.LeaderEpoch = r.Offset+1, r.LeaderEpoch
				partitions = append(partitions, p)
				delete(last, id)
			}
		}
		if topic.Partitions = partitions; len(partitions) > 0 {
			topics = append(topics, topic)
		}
	}
	if req.Topics = topics; len(last) > 0 || l.member.moved.Load() {
		return errMoved
	}
	return nil
}

func (l *loop) lastTaken() map[topicPartition]*kgo.Record {
	last := map[topicPartition]*kgo.Record{}
	for _, ln := range l.lanes {
		if ln.taken > 0 {
			last[ln.topicPartition] = ln.records[ln.taken-1]
		}
	}
	return last
}

// aborted starts afresh after a transaction that failed with cause, or that could not be ended.
func (l *loop) aborted(failed int, cause, endErr error) {
	switch {
	case failed >= 0:
		l.refused(failed, cause)
	case endErr != nil || errors.Is(cause, errMoved):
	case errors.Is(cause, errAborted) && l.failures == 0: // once is usual in a rebalance
		l.failures++
	default:
		l.setBack("transaction_aborted", cause)
	}
	if cause == nil {
		cause = fmt.Errorf("%w: %w", producer.ErrOutcomeUnknown, endErr)
	} else if len(l.txn.inputs) > 0 {
		l.status.update(func(s *status) { s.counts.Aborts++ })
	}
	l.cut(0, cause)
	l.rewind()
	l.txn = transaction{} // the client may still hold the records' bytes
}

func (l *loop) committed() {
	txn := &l.txn
	letters := 0
	for _, in := range txn.inputs {
		if t := in.letter; t != nil {
			letters++
			l.report(in.Record, t, "dead_lettered")
		}
	}
	last := l.lastTaken()
	maps.DeleteFunc(l.troubles, func(at sluice.Position, _ *trouble) bool {
		r := last[topicPartition{at.Topic, at.Partition}]
		return r != nil && at.Offset <= r.Offset
	})
	l.status.update(func(s *status) {
		s.setback = nil
		s.counts.Commits++
		s.counts.Handled += int64(len(txn.inputs) - letters)
		s.counts.Written += int64(len(txn.records) - letters)
		s.counts.DeadLettered += int64(letters)
	})
	l.failures = 0
	l.limit += min(l.limit, l.limits.Inputs-l.limit)
	l.cut(0, nil)
	l.advance()
	clear(txn.inputs)
	txn.inputs = txn.inputs[:0]
	txn.release(l.limits.Bytes)
}

// release lets go of the records kept for reuse, once they hold more than the limit.
func (txn *transaction) release(limit int) {
	spare := txn.records[:cap(txn.records)]
	for i, r := range spare {
		if r == nil {
			return
		}
		if limit -= r.Bytes() + recordOverhead; limit < 0 {
			clear(spare[i:])
			return
		}
	}
}

// owner is the index of the input that the nth record came from.
func (txn *transaction) owner(n int) int {
	return sort.Search(len(txn.inputs), func(i int) bool { return txn.inputs[i].end > n })
}

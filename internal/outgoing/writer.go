package outgoing

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrRepack means that records were refused for their size together, though
// each may fit alone. Abort and write them again: the batches will be smaller.
var ErrRepack = errors.New("a batch was too large for its topic")

// Writer writes the records of a client's transactions, one call at a time,
// in batches that their topics take. Its zero value is ready.
type Writer struct{ limits map[string]*Limit }

// WriterOption is the option that a [Writer]'s client must have. It lifts the
// client's own limit on batches, which could not follow a topic's.
func WriterOption() kgo.Opt { return BatchOption(math.MaxInt) }

// Write returns nil once brokers have acknowledged every record. Otherwise the
// transaction must be aborted, and failed is the index of a record that was not
// written. After an error for which [IsGone] holds, replace the client.
//
// If ctx has ended, the client may still hold the records: do not change them or
// write them again.
func (w *Writer) Write(ctx context.Context, client *kgo.Client, records []*Record) (failed int, err error) {
	for start := 0; start < len(records); {
		round := round{}
		n, err := w.fill(ctx, client, round, records[start:])
		if err != nil {
			return start + n, err
		}
		i, err := produce(ctx, client, records[start:start+n])
		if i < 0 && err != nil {
			return start, fmt.Errorf("producer: topic %q: %w", records[start].Topic, err)
		} else if err != nil {
			r := records[start+i]
			return start + i, w.explain(ctx, client, r, round[r.Topic], err)
		}
		start += n
	}
	return 0, nil
}

// round is the records that the client holds at one time, by topic: one batch's
// worth of each, or else one record of it.
type round map[string]*load

type load struct {
	limit          *Limit
	records, bytes int
}

// fill puts the leading records into a round, and returns how many.
func (w *Writer) fill(ctx context.Context, client *kgo.Client, round round, records []*Record) (int, error) {
	var l *load
	for i, r := range records {
		if l == nil || l.limit.topic != r.Topic {
			if l = round[r.Topic]; l == nil {
				limit, err := w.Limit(ctx, client, r.Topic)
				if err != nil {
					return i, err
				}
				l = &load{limit: limit}
				round[r.Topic] = l
			}
		}
		bytes := l.bytes + r.WireBytes()
		if bytes > l.limit.Room() {
			if l.limit.Refresh(ctx, client); bytes > l.limit.Room() && l.records > 0 {
				return i, nil
			}
		}
		l.records, l.bytes = l.records+1, bytes
	}
	return len(records), nil
}

// Limit looks a topic up the first time that it is asked for.
func (w *Writer) Limit(ctx context.Context, client *kgo.Client, topic string) (*Limit, error) {
	if limit := w.limits[topic]; limit != nil {
		return limit, nil
	}
	limit, err := Lookup(ctx, client, topic)
	if err != nil {
		return nil, err
	}
	if w.limits == nil {
		w.limits = map[string]*Limit{}
	}
	w.limits[topic] = limit
	return limit, nil
}

func (w *Writer) explain(ctx context.Context, client *kgo.Client, r *Record, sent *load, err error) error {
	switch {
	case IsOversize(err) && sent.records == 1:
		return sent.limit.TooLarge(ctx, client, r, err)
	case IsOversize(err):
		sent.limit.Shrink(ctx, client, sent.bytes)
		return ErrRepack
	case IsGone(err):
		delete(w.limits, r.Topic)
	}
	return Explain(r, err)
}

// produce is ProduceSync that returns when ctx ends, with a negative index.
// Otherwise the client has let go of every record, and failed is the first to fail.
func produce(ctx context.Context, client *kgo.Client, records []*Record) (failed int, err error) {
	var (
		first   *kgo.Record
		failure error
	)
	left, answered := len(records), make(chan struct{})
	promise := func(r *kgo.Record, err error) { // a client calls one at a time
		if err != nil && first == nil {
			first, failure = r, err
		}
		if left--; left == 0 {
			close(answered)
		}
	}
	now := time.Now()
	for _, r := range records {
		if r.Timestamp.IsZero() {
			r.Timestamp = now
		}
		client.Produce(ctx, &r.Record, promise)
	}
	// Flush cuts the linger short, but does not wait for records that were never buffered.
	if err := client.Flush(ctx); err != nil {
		return -1, err
	}
	<-answered
	if failure == nil {
		return 0, nil
	}
	return slices.IndexFunc(records, func(r *Record) bool { return &r.Record == first }), failure
}

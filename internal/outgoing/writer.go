package outgoing

import (
	"context"
	"errors"
	"math"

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
func (w *Writer) Write(ctx context.Context, client *kgo.Client, records []*Record) (failed int, err error) {
	for start := 0; start < len(records); {
		// A round holds one batch's worth of each topic, or else one record of it.
		round := map[string]load{}
		end := start
		for ; end < len(records); end++ {
			r := records[end]
			limit, err := w.Limit(ctx, client, r.Topic)
			if err != nil {
				return end, err
			}
			sum := load{round[r.Topic].records + 1, round[r.Topic].bytes + r.WireBytes()}
			if sum.bytes > limit.Room() {
				limit.Refresh(ctx, client)
			}
			if sum.bytes > limit.Room() && sum.records > 1 {
				break
			}
			round[r.Topic] = sum
		}
		if i, err := produce(ctx, client, records[start:end]); err != nil {
			r := records[start+i]
			return start + i, w.explain(ctx, client, r, round[r.Topic], err)
		}
		start = end
	}
	return 0, nil
}

type load struct{ records, bytes int }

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

func (w *Writer) explain(ctx context.Context, client *kgo.Client, r *Record, sent load, err error) error {
	switch {
	case IsOversize(err) && sent.records == 1:
		return w.limits[r.Topic].TooLarge(ctx, client, r, err)
	case IsOversize(err):
		w.limits[r.Topic].Shrink(ctx, client, sent.bytes)
		return ErrRepack
	case IsGone(err):
		delete(w.limits, r.Topic)
	}
	return Explain(r, err)
}

// produce is ProduceSync that returns when ctx ends, and at the first failure.
// The client gets copies, since it may hold them for longer than that.
func produce(ctx context.Context, client *kgo.Client, records []*Record) (failed int, err error) {
	type result struct {
		index int
		err   error
	}
	results := make(chan result, len(records))
	copies := make([]kgo.Record, len(records))
	for i, r := range records {
		copies[i] = r.Record
		client.Produce(ctx, &copies[i], func(_ *kgo.Record, err error) { results <- result{i, err} })
	}
	// Flush cuts the linger short, but does not wait for records that were never buffered.
	if err := client.Flush(ctx); err != nil {
		return 0, err
	}
	for range records {
		result := <-results
		r, written := records[result.index], &copies[result.index]
		if result.err != nil {
			if cause, ok := written.Context.Value(blameKey{}).(error); ok {
				Blame(&r.Record, cause)
			}
			return result.index, result.err
		}
		r.Partition, r.Offset = written.Partition, written.Offset
	}
	return 0, nil
}

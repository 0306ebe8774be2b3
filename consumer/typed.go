package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/guard"
	"github.com/sluice/sluice/internal/header"
)

// stage is the part of the engine that knows the messages' type.
type stage interface {
	// orderKey is a record's key under ByKey. An error means that it has none.
	orderKey(ctx context.Context, r record) ([]byte, error)
	// process gives a run's slots their outcomes, as far as it gets.
	process(r *run)
}

type typed[T any] struct {
	*engine
	codec        codec.Codec[T]
	keyOf        func(*Message[T]) string
	keyIDs       header.IDWriter // the poller's
	dedup        Dedup[T]
	handler      Handler[T]
	batchHandler BatchHandler[T]
}

func newTyped[T any](e *engine, cfg Config[T]) *typed[T] {
	return &typed[T]{
		engine: e, codec: cfg.Codec, keyOf: cfg.OrderKey, dedup: cfg.Dedup,
		handler: wrap(cfg.Handler, cfg.Middleware), batchHandler: wrap(cfg.Batch.Handler, cfg.Batch.Middleware),
	}
}

func wrap[H any](handler H, middleware []func(H) H) H {
	for _, m := range slices.Backward(middleware) {
		handler = m(handler)
	}
	return handler
}

func (t *typed[T]) process(r *run) {
	messages := make([]Message[T], len(r.slots))
	ids := t.decodeRun(r, messages)
	if t.store != nil {
		asked := time.Since(epoch)
		claimed := t.claim(r, ids)
		if r.waited = time.Since(epoch) - asked; !claimed {
			return
		}
	}
	if t.batch != nil {
		t.handleBatch(r, messages)
	} else {
		t.handleEach(r, messages)
	}
}

var errNoID = errors.New("the record has no id to deduplicate by: give messages an ID, or set Dedup.ID")

// decodeRun fills in the messages, and gives an outcome to the slots that it
// cannot. With a store, it returns the claims that the others need.
func (t *typed[T]) decodeRun(r *run, messages []Message[T]) (claims []dedup.Claim) {
	var topic, scope string
	var outage error
	var batch uint64
	if t.store != nil {
		claims, batch = r.claims, dedup.NewBatch()
	}
	for lane := range r.segments {
		for i, end := r.segments[lane].start, r.segments[lane].end; i < end; i++ {
			s, m := &r.slots[i], &messages[i]
			var id string
			if s.err == nil && outage == nil {
				id, s.err = t.decode(r.ctx, s.record, &r.raw, &r.ids, m)
				m.Attempt += int(s.attempts)
			}
			if outage == nil && s.err != nil && sluice.IsUnavailable(s.err) {
				outage = s.err
			}
			switch {
			case outage != nil:
				s.outcome, s.err = stalled, outage
			case s.err != nil && t.router != nil:
				s.outcome, s.err = rejected, sluice.Permanent(s.err)
			case s.err != nil:
				s.outcome, s.err = failed, sluice.Permanent(s.err)
			case t.store != nil:
				if m.Origin.Topic != topic {
					topic, scope = m.Origin.Topic, t.dedup.ScopeOf(t.group, m.Origin.Topic)
				}
				claims = append(claims, dedup.Claim{Key: dedup.Key{Scope: scope, ID: id}, Token: dedup.Token{Batch: batch, Index: uint16(i)}})
			}
			if s.outcome >= failed {
				break
			}
		}
	}
	return claims
}

// decode fills in m, using raw as scratch space, and returns the id to deduplicate
// it by.
func (t *typed[T]) decode(ctx context.Context, r record, raw *sluice.Record, ids *header.IDWriter, m *Message[T]) (id string, err error) {
	defer guard.RecoverArmed(guard.Arm(&err))
	// Both structs are filled from locals: a copy from one to the other would wait
	// for the stores to reach memory, and cost as much as all the rest.
	origin, key, value, headers, at := r.position(), r.key(), r.value(), r.headers(), r.time()
	m.Topic, m.Partition, m.Offset, m.Attempt = origin.Topic, origin.Partition, origin.Offset, 1
	if r.chunk.trails != nil {
		trail := r.trail()
		origin, m.Attempt, m.Replayed = trail.Origin, trail.Attempts+1, trail.Replayed
	}
	m.Origin, m.Time, m.Tombstone = origin, at, value == nil
	// A codec may choose by topic, so it sees the origin. Pointers that have not changed
	// are not written, which is slow while the garbage collector runs.
	raw.Partition, raw.Offset, raw.Value, raw.Time = origin.Partition, origin.Offset, value, at
	if raw.Topic != origin.Topic {
		raw.Topic = origin.Topic
	}
	if key != nil || headers != nil || raw.Key != nil || raw.Headers != nil {
		m.Key, m.Headers, raw.Key, raw.Headers = key, headers, key, headers
	}

	if given, _ := headers.Get(header.ID); len(given) > 0 {
		m.ID = ids.Copy(given)
		id = m.ID
	} else if m.Tombstone || t.dedup.ID == nil {
		m.ID = ids.Format(origin)
	}

	if !m.Tombstone {
		if err := t.codec.Decode(ctx, raw, &m.Value); err != nil {
			return "", err
		}
		if t.dedup.ID != nil {
			m.ID = t.dedup.ID(m)
			id = m.ID
		}
	}
	switch {
	case id != "" || t.store == nil:
		return id, nil
	case m.Tombstone:
		// Were it not marked at all, a crash could repeat it and skip the updates
		// that followed it. The time tells it from one in a recreated topic.
		return fmt.Sprintf("\x00tombstone %s %d", m.ID, m.Time.UnixMilli()), nil
	}
	return "", errNoID
}

func (t *typed[T]) orderKey(ctx context.Context, r record) ([]byte, error) {
	if t.keyOf == nil {
		return r.key(), nil
	}
	for failures := 1; ; failures++ {
		key, err := t.tryOrderKey(ctx, r)
		if !sluice.IsUnavailable(err) {
			if failures > 1 {
				t.setFault(&t.faults.codec, "codec", nil)
			}
			return []byte(key), sluice.Permanent(err)
		}
		t.setFault(&t.faults.codec, "codec", err)
		if err := backoff.Sleep(ctx, t.backoff.Delay(failures)); err != nil {
			return nil, err
		}
	}
}

func (t *typed[T]) tryOrderKey(ctx context.Context, r record) (key string, err error) {
	defer guard.Recover(&err)
	var m Message[T]
	if _, err := t.decode(ctx, r, new(sluice.Record), &t.keyIDs, &m); err != nil {
		return "", err
	}
	return t.keyOf(&m), nil
}

package consumer

import (
	"context"
	"errors"
	"hash/maphash"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/guard"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/logs"
	"github.com/sluice/sluice/internal/schedule"
	"github.com/sluice/sluice/internal/track"
)

// poller is the goroutine that moves fetched records into lanes.
type poller struct {
	*engine
	seed     maphash.Seed
	average  int  // what a record has lately cost the budget
	recycles bool // records go back to the pools once they are copied

	raw sluice.Record // for the filter
}

// delivery is what one poll returned for one partition.
type delivery struct {
	*kgo.FetchPartition
	topic string
	to    *partition // nil if it is no longer assigned
}

// pollUntil returns nil when ctx ends, or why its client cannot go on.
func (e *engine) pollUntil(ctx context.Context) error {
	p := poller{engine: e, seed: maphash.MakeSeed(), average: 4096, recycles: !watchesRecords(e.client)}
	for ctx.Err() == nil {
		behind := map[*partition]bool{} // a poll can deliver twice for one, and must leave no gap
		for _, d := range p.next(ctx) {
			if d.to != nil && !behind[d.to] && !p.ingest(ctx, d) {
				behind[d.to] = true
			}
			if err := p.fetchFailed(d); err != nil {
				return err
			}
		}
	}
	return nil
}

// next polls for about as much as any partition has room for. What is left stays
// in the client, which fetches no more from a broker until its last fetch is taken.
func (p *poller) next(ctx context.Context) (deliveries []delivery) {
	p.mu.Lock()
	bytes, full := max(p.budget.poolFree(), p.budget.share)/2, p.budget.used >= p.budget.limit
	p.unlock()
	if full {
		select {
		case <-p.roomFreed:
		case <-ctx.Done():
		}
		return nil
	}

	ctx, leave := p.poll.enter(ctx)
	defer leave()
	p.sizer.apply(p.client)
	fetches := p.client.PollRecords(ctx, max(bytes/p.average, 1))
	p.reuse.records.seal()

	p.mu.Lock()
	defer p.unlock()
	if p.budget.used > p.budget.limit/2 {
		p.reuse.trim() // spare memory is for when the budget has room for it
	}
	for _, fetch := range fetches {
		for _, t := range fetch.Topics {
			for i := range t.Partitions {
				f := &t.Partitions[i]
				to := p.partitions[topicPartition{t.Topic, f.Partition}]
				if none := [16]byte{}; to != nil && to.log.TopicID != t.TopicID && to.log.TopicID != none && t.TopicID != none {
					f.Records, f.Err = nil, kerr.UnknownTopicID // it was recreated as it was being assigned
				}
				deliveries = append(deliveries, delivery{f, t.Topic, to})
			}
		}
	}
	return deliveries
}

// ingest adds a delivery to its partition, a chunk at a time, and reports whether it added all.
func (p *poller) ingest(ctx context.Context, d delivery) bool {
	for records := d.Records; len(records) > 0; {
		room, finished, ok := p.expect(d, records[0])
		if !ok {
			return false
		}
		if room <= 0 {
			p.refetch(d.to, records[0].Offset)
			return false
		}
		pick := p.choose(d.to, records, min(room, chunkBytes), finished)
		c := newChunk(d.to, records[:pick.kept], &pick)
		if p.order == ByKey && !p.hashKeys(ctx, c, &pick) {
			return false
		}
		p.admit(c, pick)
		p.average = c.size/pick.taken + 1
		if p.recycles {
			recycle(records[:pick.taken])
		}
		records = records[pick.taken:]
	}
	return true
}

// expect prepares a partition for the records from first on. It returns the room
// for them, and those that an earlier owner finished.
func (p *poller) expect(d delivery, first *kgo.Record) (room int, finished track.Ranges, ok bool) {
	p.mu.Lock()
	defer p.unlock()
	part := d.to
	if part.dropped {
		return 0, nil, false
	}
	part.fetched, part.end, part.fetchErr = true, max(d.LastStableOffset, first.Offset+1), nil
	switch next := part.tracker.Next().Offset; {
	case first.Offset < next:
		p.truncated(part, track.Point{Offset: first.Offset, Epoch: -1})
	case next >= 0 && first.Offset > next && d.LogStartOffset > next:
		p.note(slog.LevelError, "records_expired_unread", logs.At(part.at(next)), slog.Int64("resumed_at", first.Offset))
	}
	return p.budget.room(part), part.tracker.Expect(first.LeaderEpoch), true
}

// truncated notes that a partition's log has lost records that were fetched.
// Those still in lanes are handled, but no longer count for the commit. Locked.
func (e *engine) truncated(p *partition, to track.Point) {
	e.note(slog.LevelError, "log_truncated", logs.At(p.at(to.Offset)), slog.Int64("had_read_to", p.tracker.Next().Offset))
	p.tracker.Truncate(to)
	clear(p.skips) // they are of the lost records
}

// choice is the first records of a delivery, which go into one chunk.
type choice struct {
	fetched track.Range
	epoch   int32

	taken, kept    int           // those that need work are kept
	bytes, headers int           // of the kept
	cost           int           // to the budget
	broken         map[int]error // by index among the kept
	keys           []uint64      // of the kept, under ByKey
}

// choose takes as many records as fit, and moves those that it keeps to the front.
func (p *poller) choose(part *partition, records []*kgo.Record, room int, finished track.Ranges) choice {
	pick := choice{fetched: track.Range{From: records[0].Offset}, epoch: records[0].LeaderEpoch, broken: map[int]error{}}
	filtered, each := 0, entryCost
	if p.order != ByPartition {
		each += laneCost
	}
	for i, r := range records[:min(len(records), chunkRecords)] {
		if pick.cost >= room || r.LeaderEpoch != pick.epoch {
			break
		}
		pick.taken, pick.fetched.To = i+1, r.Offset+1
		if r.Attrs.IsControl() || len(finished) > 0 && finished.Contains(r.Offset) {
			continue
		}
		if p.filter != nil && !part.returned { // those have passed it once
			if keep, err := p.passes(r); err != nil {
				pick.broken[pick.kept] = sluice.Permanent(err)
			} else if !keep {
				filtered++
				continue
			}
		}
		if pick.kept < i {
			records[pick.kept], records[i] = r, records[pick.kept]
		}
		pick.kept, pick.bytes, pick.headers = pick.kept+1, pick.bytes+payload(r), pick.headers+len(r.Headers)
		pick.cost = pick.bytes + pick.headers*headerCost + pick.kept*each
	}
	if filtered > 0 {
		p.mu.Lock()
		p.counts.Filtered += int64(filtered)
		p.unlock()
	}
	return pick
}

func (p *poller) passes(r *kgo.Record) (keep bool, err error) {
	defer guard.Recover(&err)
	p.raw = sluice.Record{
		Position: sluice.Position{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset},
		Key:      r.Key, Value: r.Value, Headers: r.Headers, Time: r.Timestamp,
	}
	defer func() { p.raw = sluice.Record{} }()
	return p.filter(&p.raw), nil
}

// hashKeys finds the lane of each of a chunk's records. Two keys that
// collide merely share a lane. It reports false if ctx ended first.
func (p *poller) hashKeys(ctx context.Context, c *chunk, pick *choice) bool {
	pick.keys = make([]uint64, len(c.entries))
	for i := range c.entries {
		key, err := p.typed.orderKey(ctx, record{c, i})
		if err != nil {
			pick.broken[i] = err
		}
		pick.keys[i] = maphash.Bytes(p.seed, key)
	}
	return ctx.Err() == nil
}

// admit hands a chunk to the tracker, the budget and the scheduler.
func (p *poller) admit(c *chunk, pick choice) {
	p.mu.Lock()
	defer p.unlock()
	part := c.partition
	if part.dropped {
		return
	}
	c.block = part.tracker.Add(pick.fetched, pick.epoch, c.offsets, c)
	if c.unfinished = len(c.entries); c.unfinished == 0 {
		return
	}
	c.firstSeq = part.nextSeq
	part.nextSeq += int64(len(c.entries))
	for i, err := range pick.broken {
		t := p.troubleOf(record{c, i})
		t.err, t.broken = err, err
	}

	if item := (schedule.Item[*chunk]{Seq: c.firstSeq, Count: len(c.entries), Chunk: c}); p.order == ByPartition {
		p.lanes.AddInOrder(part.queue, item)
	} else if p.lanes.Add(part.queue, item, pick.keys); p.batch != nil {
		p.lanes.SortAll(part.queue) // a batch takes each lane once, with all that it has
	}

	if p.budget.charge(part, c.size); part.bytes >= p.budget.allowance() {
		p.pauseFetching(part)
	}
	p.short.add(len(c.entries), len(c.data))
	p.wake()
}

// refetch gives up the rest of a delivery that proved larger than its partition's
// room, and has the client fetch it again when there is some.
func (p *poller) refetch(part *partition, from int64) {
	p.poll.between(func() {
		p.mu.Lock()
		next, dropped := part.tracker.Next(), part.dropped
		if next.Offset < 0 { // there is no commit, and nothing has been admitted
			next.Offset = from
		}
		if !dropped {
			p.pauseFetching(part)
			p.released() // in case it has drained meanwhile
		}
		p.unlock()
		if !dropped {
			p.client.SetOffsets(map[string]map[int32]kgo.EpochOffset{part.topic: {part.number: {Offset: next.Offset, Epoch: next.Epoch}}})
		}
	})
}

// topicGone calls for a new client. One never follows a name to a new topic, and
// purging the topic does not reliably make a group member read it afresh.
type topicGone struct{ topic string }

func (t topicGone) Error() string { return "topic " + t.topic + " was deleted" }

// fetchFailed acts on a delivery's error, and returns one if the client cannot go on.
func (p *poller) fetchFailed(d delivery) error {
	if d.Err == nil || errors.Is(d.Err, context.Canceled) || errors.Is(d.Err, kgo.ErrClientClosed) {
		return nil
	}
	if session, ok := errors.AsType[*kgo.ErrGroupSession](d.Err); ok {
		if kafka.RefusedByGroup(session.Err) {
			return session.Err
		}
		return nil // the client logs it, and joins again
	}
	p.mu.Lock()
	defer p.unlock()
	part := d.to
	loss, lost := errors.AsType[*kgo.ErrDataLoss](d.Err)
	switch {
	case errors.Is(d.Err, kerr.UnknownTopicID):
		p.note(slog.LevelError, "topic_deleted_or_recreated", slog.String("topic", d.topic))
		for _, part := range p.partitions {
			part.obsolete = part.topic == d.topic
		}
		return topicGone{d.topic}
	case part == nil || part.dropped:
		p.note(slog.LevelError, "fetch_failed", slog.String("topic", d.topic), cause(d.Err))
	case lost:
		// The error can come after records from the new place, which expect has seen.
		if next := part.tracker.Next().Offset; next == loss.ConsumedTo && loss.ResetTo < next {
			p.truncated(part, track.Point{Offset: loss.ResetTo, Epoch: loss.ResetToEpoch})
		}
	default:
		if part.fetchErr == nil {
			p.note(slog.LevelError, "fetch_failed", logs.At(part.at(part.tracker.Next().Offset)), cause(d.Err))
		}
		part.fetchErr = d.Err
	}
	return nil
}

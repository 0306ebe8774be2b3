package flow

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/engine/records"
	"github.com/sluice/sluice/internal/header"
	"github.com/sluice/sluice/internal/logs"
	"github.com/sluice/sluice/internal/schedule"
	"github.com/sluice/sluice/internal/track"
)

// Buffer holds the partitions and their unfinished records, in lanes and within the budget.
type Buffer struct {
	cfg     *Config
	effects *Effects
	counts  *Counts

	operator   *Operator
	partitions []*Partition // in order
	version    int
	lanes      schedule.Scheduler[*Chunk]
	budget     budget
	short      shortBatch
	skips      map[sluice.Position]bool
	tags       map[string]header.Tag // of the topics that skips are meant for

	freed   int       // since intake was last told
	sweepAt time.Time // zero unless a sweep is due
}

const (
	laneCost    = 160 // for each record that may have a lane to itself
	troubleCost = 400

	// chunkBytes is small, since a call that hangs keeps its chunk from shrinking.
	chunkBytes = 64 << 10
	sweepEvery = 20 * time.Millisecond
)

// RecordCost is what the budget is charged for a record, beside its part of a chunk.
func (o Order) RecordCost() int {
	if o == ByPartition {
		return 0
	}
	return laneCost
}

func newBuffer(cfg *Config, effects *Effects, counts *Counts) *Buffer {
	return &Buffer{
		cfg: cfg, effects: effects, counts: counts, budget: budget{limit: cfg.BufferBytes},
		skips: map[sluice.Position]bool{}, tags: map[string]header.Tag{},
	}
}

// Partitions are those assigned, in order.
func (b *Buffer) Partitions() []*Partition { return slices.Clone(b.partitions) }

func (b *Buffer) find(id track.Partition) (int, bool) {
	return slices.BinarySearchFunc(b.partitions, id, func(p *Partition, id track.Partition) int {
		return cmp.Or(cmp.Compare(p.Topic, id.Topic), cmp.Compare(p.Number, id.Number))
	})
}

// Assignment is a partition's commit, which may be unknown, and where to start without one.
type Assignment struct {
	track.Commit
	Start int64 // negative for the beginning
	Parks bool  // its keys are parked when they fail
}

// ResetMetadata is in the commits of a reset. It has the next member warn if it meets a duplicate first.
const ResetMetadata = "sluice.v1:reset"

// Assign takes on those of the partitions that are new.
func (b *Buffer) Assign(assignments []Assignment) {
	for _, a := range assignments {
		if i, held := b.find(a.Partition); !held {
			b.partitions = slices.Insert(b.partitions, i, b.newPartition(a))
		}
	}
	b.reassigned()
}

func (b *Buffer) reassigned() {
	b.budget.divide(b.partitions)
	for l := range b.lots() {
		b.budget.charge(new(0), l.back.bytes)
	}
	b.version++
	b.effects.Fetch, b.effects.Park = true, b.cfg.Parking != nil
}

// Version changes when the partitions do.
func (b *Buffer) Version() int { return b.version }

func (b *Buffer) newPartition(a Assignment) *Partition {
	start := a.Point
	if start.Offset < 0 && a.Start >= 0 {
		start.Offset = a.Start
		b.effects.Commit = true // or a restart would choose again, and skip what came between
	}
	tracker, recreated := track.Resume[*Chunk](start, a.Metadata, a.Log)
	if recreated {
		b.effects.log(slog.LevelError, "topic_deleted_or_recreated", slog.String("topic", a.Partition.Topic))
	}
	p := &Partition{
		Partition: a.Partition, Log: a.Log, Tag: header.TagOf(a.Log.TopicID), Start: tracker.Next(), Restored: tracker.Restored(),
		queue: b.lanes.NewQueue(), tracker: tracker, skips: map[int64]bool{},
		drainAt: schedule.Open, holdAt: schedule.Open, committed: a.Commit,
		duplicates: 100, // other tools reset groups too
	}
	if a.Metadata == ResetMetadata {
		p.duplicates = 1
	}
	b.Identify(p.Topic, p.Tag)
	for position := range b.skips {
		if position == p.At(position.Offset) && position.Offset >= p.Start.Offset {
			p.skips[position.Offset] = true
		}
	}
	if a.Parks {
		p.lot = newLot(b, p)
	}
	b.operator.apply(p)
	b.effects.log(slog.LevelDebug, "partition_assigned", logs.At(p.At(p.Start.Offset)))
	return p
}

// Identify notes which topic a name now stands for. Skips that were meant for an earlier one are dropped.
func (b *Buffer) Identify(topic string, tag header.Tag) {
	if was := b.tags[topic]; was != "" && was != tag {
		maps.DeleteFunc(b.skips, func(position sluice.Position, _ bool) bool { return position.Topic == topic })
	}
	b.tags[topic] = tag
}

// skip remembers a position. Its partition is nil if that is not assigned.
func (b *Buffer) skip(position sluice.Position, p *Partition) {
	b.skips[position] = true
	if p != nil && p.lot != nil {
		b.skipParked(p, position)
	}
	if p != nil && position.Offset >= p.tracker.Commit().Offset {
		p.skips[position.Offset] = true
	}
}

// Room is what a partition can take.
type Room struct {
	Bytes int
	// Low is set if it will soon run out of work.
	Low bool
	// ChunkBytes is the size of a chunk that it can always take when it is low.
	ChunkBytes int
}

// Room says what a partition can take.
func (b *Buffer) Room(p *Partition) Room {
	if p.dropped || p.Opening() {
		return Room{}
	}
	return Room{b.budget.room(p.bytes), p.bytes <= b.budget.share/2, min(b.budget.share/2, chunkBytes)}
}

// Free is the part of the budget that is not in use.
func (b *Buffer) Free() int { return b.budget.limit - b.budget.used }

// Arrival is the records of a stretch of offsets that need work. There may be none.
type Arrival struct {
	Chunk    *records.Chunk
	Fetched  track.Range
	Epoch    int32
	Filtered int
	Broken   map[int]error // by index: why the filter or the order key failed
	Foreign  []int         // the indexes of records that are another member's to handle
}

// Break notes that the filter or the order key has failed for the record at an index.
func (a *Arrival) Break(index int, err error) {
	if a.Broken == nil {
		a.Broken = map[int]error{}
	}
	a.Broken[index] = err
}

// Cost is what the budget is charged for an arrival.
func (a *Arrival) Cost(order Order) int {
	if a.Chunk.Len() == 0 {
		return 0
	}
	return a.Chunk.Size() + a.Chunk.Len()*order.RecordCost()
}

// admit returns nil if there is no room. One record, or a partition's only chunk, may overshoot it.
func (b *Buffer) admit(p *Partition, a *Arrival, now time.Time) *Chunk {
	cost, room := a.Cost(b.cfg.Order), b.Room(p).Bytes
	if p.dropped || cost > room && (room == 0 || a.Chunk.Len() > 1 && p.bytes > 0) {
		b.SetFull(p, now)
		return nil
	}
	c := &Chunk{Chunk: a.Chunk, Partition: p}
	b.add(c, now)
	c.block = p.tracker.Add(a.Fetched, a.Epoch, c.Offsets, c)
	p.full, p.moved, p.end = false, true, max(p.end, a.Fetched.To)
	b.counts.Filtered += int64(a.Filtered)
	for i, err := range a.Broken {
		b.troubleOf(Record{c, i}).broken = err
	}
	if p.lot != nil && len(p.lot.keys) > 0 {
		p.lot.divert(c)
		return c
	}
	first := 0
	for _, i := range a.Foreign {
		b.enqueue(c, first, i)
		b.troubleOf(Record{c, i}).foreign = true
		first = i + 1
	}
	b.enqueue(c, first, c.Len())
	return c
}

// add numbers a chunk's records, and charges the budget for them.
func (b *Buffer) add(c *Chunk, now time.Time) {
	p := c.Partition
	c.fetched, c.firstSeq, c.unfinished = now, p.nextSeq, c.Len()
	p.nextSeq += int64(c.Len())
	b.budget.charge(&p.bytes, (&Arrival{Chunk: c.Chunk}).Cost(b.cfg.Order))
}

// enqueue puts a chunk's records from one index up to another into their lanes. None between them is gone.
func (b *Buffer) enqueue(c *Chunk, from, to int) {
	if from == to {
		return
	}
	queue, item := c.Partition.queue, schedule.Item[*Chunk]{Seq: Record{c, from}.seq(), Count: to - from, Chunk: c}
	switch b.cfg.Order {
	case ByPartition:
		b.lanes.AddInOrder(queue, item)
	case ByKey:
		b.lanes.Add(queue, item, c.Lanes[from:to])
	case Unordered:
		b.lanes.Add(queue, item, nil)
	}
	if b.cfg.Batch != nil {
		b.lanes.SortAll(queue) // a batch takes each lane once, with all that it has
		b.short.add(to-from, c.Bytes(from, to-from))
	}
}

// SetFull notes that a partition has more records than it has room for.
func (b *Buffer) SetFull(p *Partition, now time.Time) {
	if !p.full {
		p.full, b.short = true, shortBatch{}
	}
	if b.sweepAt.IsZero() {
		b.sweepAt = now.Add(sweepEvery)
	}
	b.effects.wake(b.sweepAt)
}

// sweep shrinks the chunks that are mostly finished, in the partitions that are full.
// A record that waits would otherwise keep its finished neighbours in the budget.
func (b *Buffer) sweep(now time.Time) {
	if b.sweepAt.IsZero() || now.Before(b.sweepAt) {
		b.effects.wake(b.sweepAt)
		return
	}
	b.sweepAt = time.Time{}
	for _, p := range b.partitions {
		if !p.full {
			continue
		}
		if p.lot != nil {
			p.lot.inspectSleepers(now)
		}
		for block := range p.tracker.Blocks() {
			c := block.Data
			if c.firstSeq >= p.reached {
				break
			}
			// Shrinking a chunk that workers are still getting through would be wasted.
			passed := len(c.troubles) > 0 || Record{c, c.Len() - 1}.seq() < p.reached
			if passed && c.holders == 0 && c.unfinished <= c.Len()/2 {
				b.shrink(c)
			}
		}
	}
}

func (b *Buffer) shrink(c *Chunk) {
	indexes := c.block.Unfinished()
	if len(indexes) != c.unfinished {
		return // the log has lost some of them, which are still handled
	}
	kept, before := make([]int64, len(indexes)), c.Size()
	for j, i := range indexes {
		kept[j] = Record{c, i}.seq()
	}
	c.Chunk, c.kept = c.Keep(indexes), kept
	c.block.Shrink(c.Offsets)
	b.release(c.Partition, before-c.Size())
}

// troubleOf returns a record's history, starting one if need be.
func (b *Buffer) troubleOf(r Record) *trouble {
	t := r.trouble()
	if t == &untroubled {
		if t = new(trouble); r.Chunk.troubles == nil {
			r.Chunk.troubles = map[int64]*trouble{}
		}
		r.Chunk.troubles[r.seq()] = t
		b.budget.charge(&r.Chunk.Partition.bytes, troubleCost)
	}
	return t
}

// finish lets n consecutive records be committed.
func (b *Buffer) finish(first Record, n int) {
	b.forget(first, n)
	if c := first.Chunk; c.visitor == nil {
		c.Partition.tracker.Finish(c.block, first.Index, n)
	} else {
		c.Partition.lot.finished(first, n)
	}
}

// forget frees the memory of n consecutive records.
func (b *Buffer) forget(first Record, n int) {
	c := first.Chunk
	p := c.Partition
	freed := n*b.cfg.Order.RecordCost() + len(c.troubles)*troubleCost
	for r := first; r.Index < first.Index+n && len(c.troubles)+len(p.skips) > 0; r.Index++ {
		delete(c.troubles, r.seq())
		delete(p.skips, r.Offset())
	}
	freed -= len(c.troubles) * troubleCost
	if c.unfinished -= n; c.unfinished == 0 {
		freed += c.Size()
	}
	b.release(p, freed)
}

// release tells intake of new room only once there is a fair amount, or a partition runs low.
func (b *Buffer) release(p *Partition, bytes int) {
	wasLow := b.Room(p).Low
	b.budget.charge(&p.bytes, -bytes)
	if b.freed += bytes; b.freed >= b.budget.limit/128 || !wasLow && b.Room(p).Low {
		b.freed, b.effects.Fetch = 0, true
	}
}

// giveBack returns a lane without its first n records, to sleep until wake if that is not zero.
func (b *Buffer) giveBack(lane *schedule.Lane[*Chunk], n int, wake time.Time) {
	if l := lane.Items()[0].Chunk.Partition.lot; l != nil && !wake.IsZero() && l.takesWaiting(lane, n, wake) {
		return
	}
	b.lanes.Return(lane, n, wake)
	b.short = shortBatch{}
	b.effects.wake(wake)
}

func (b *Buffer) setHorizon(p *Partition) {
	horizon := min(p.drainAt, p.holdAt)
	if p.paused {
		horizon = 0
	}
	b.lanes.SetHorizon(p.queue, horizon)
}

func (b *Buffer) drop(parts []*Partition) {
	for _, p := range WithParked(parts) {
		p.dropped = true
		b.lanes.Drop(p.queue)
		p.tracker = track.New[*Chunk](track.Unknown) // a handler that never returns keeps p alive
		p.lot = nil
	}
	b.partitions = slices.DeleteFunc(b.partitions, func(p *Partition) bool { return p.dropped })
	b.reassigned()
}

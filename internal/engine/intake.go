package engine

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine/fetch"
	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/records"
	"github.com/sluice/sluice/internal/engine/work"
)

const (
	// A backlog that has had no room for this long is given up, if others need its memory to keep the workers busy.
	staleAfter = 5 * time.Second
	lookEvery  = 20 * time.Millisecond // while a partition waits for room
	passBytes  = 1 << 20               // inflated between two admissions
)

// intake is the goroutine that moves records from the fetcher into the flow. It gives
// a partition credit only for what it has room for, so nothing is fetched twice, and
// inflates a batch only when its turn has come, so memory holds whatever the compression.
type intake struct {
	pool     *work.Pool
	fetcher  *fetch.Fetcher
	unpacker records.Unpacker
	packer   packer

	// limit is for all compressed backlogs. Inflated ones may take as much, and what the buffer leaves free.
	limit, free int

	backlogs []*backlog // in the order of their turns
	byCursor map[*fetch.Cursor]*backlog
	version  int // of the flow's partitions
	credits  []fetch.Credit
	demand   demand
}

func newIntake(e *Engine) *intake {
	return &intake{pool: e.pool, packer: newPacker(e), limit: e.settings.BufferBytes / 4, byCursor: map[*fetch.Cursor]*backlog{}, version: -1}
}

func (in *intake) serve(client *kgo.Client) {
	in.fetcher = fetch.New(client, in.limit/2)
	in.unpacker.Serve(client)
}

func (in *intake) run(ctx context.Context) {
	timer := time.NewTimer(0)
	for ctx.Err() == nil {
		now := time.Now()
		for _, d := range in.fetcher.Collect() {
			in.byCursor[d.Cursor].receive(d, now)
		}
		in.unpack(ctx)
		if ctx.Err() != nil || in.admit() {
			continue
		}
		held := in.measure()
		waiting := in.allow(held, now)
		if slices.ContainsFunc(in.backlogs, func(b *backlog) bool { return in.mayUnpack(b, held) }) {
			continue
		}
		if timer.Stop(); waiting {
			timer.Reset(lookEvery)
		}
		select {
		case <-in.fetcher.Arrived:
		case <-in.pool.Fetch:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// holdings is what all the backlogs hold.
type holdings struct{ compressed, inflated, behind int }

func (in *intake) measure() (h holdings) {
	for _, b := range in.backlogs {
		h.compressed, h.inflated = h.compressed+b.compressed, h.inflated+b.inflated
		if b.behind() {
			h.behind++
		}
	}
	return h
}

func (in *intake) mayUnpack(b *backlog, held holdings) bool {
	return b.next() != nil && b.room.Bytes > 0 && (held.inflated < in.limit+in.free || b.fits())
}

// unpack gives the backlogs a turn each, for as long as a pass lasts. Those that had one go to the back.
func (in *intake) unpack(ctx context.Context) {
	held, turns := in.measure(), 0
	for enough := held.inflated + passBytes; turns < len(in.backlogs) && held.inflated < enough; turns++ {
		b := in.backlogs[turns]
		if !in.mayUnpack(b, held) {
			continue
		}
		got, err := in.unpacker.Unpack(b.part.Partition, b.next(), b.room.Bytes)
		if err != nil {
			b.unpackErr, b.news = err, true
			in.rewind(b, staleAfter)
			continue
		}
		b.unpacked(got, in.packer.pack(ctx, b, got), in.packer.order)
		if held.inflated += b.inflated; held.inflated >= in.limit+in.free {
			enough = 0 // the next in line goes first when there is memory again
		}
	}
	in.unpacker.Release()
	if turns < len(in.backlogs) {
		in.backlogs = slices.Concat(in.backlogs[turns:], in.backlogs[:turns])
	}
}

// admit gives the flow all that it has room for. It reports whether the partitions have changed.
func (in *intake) admit() (changed bool) {
	var parts []*flow.Partition
	var overshot []*backlog
	in.pool.Do(func(f *flow.Flow, now time.Time) {
		if changed = f.Buffer.Version() != in.version; changed {
			in.version, parts = f.Buffer.Version(), f.Buffer.Partitions()
		}
		for _, b := range in.backlogs {
			if b.admit(f, in.packer.order, now) {
				overshot = append(overshot, b)
			}
		}
		in.free = max(f.Buffer.Free(), 0)
		in.demand.observe(f, now)
	})
	for _, b := range overshot {
		in.rewind(b, 0)
	}
	if changed {
		in.follow(parts)
	}
	return changed
}

// follow keeps a backlog for just these partitions.
func (in *intake) follow(parts []*flow.Partition) {
	missing := make(map[*flow.Partition]bool, len(parts))
	for _, p := range parts {
		missing[p] = true
	}
	in.backlogs = slices.DeleteFunc(in.backlogs, func(b *backlog) bool {
		kept := missing[b.part]
		if delete(missing, b.part); !kept {
			in.fetcher.Remove(b.cursor)
			delete(in.byCursor, b.cursor)
		}
		return !kept
	})
	for _, p := range parts {
		if missing[p] {
			b := newBacklog(p, in.fetcher.Add(p.Partition, p.Log, p.Start), in.packer.kindOf(p.Topic))
			in.backlogs, in.byCursor[b.cursor] = append(in.backlogs, b), b
		}
	}
}

// allow tells the fetcher what there is room for, and reports whether any partition waits for more.
func (in *intake) allow(held holdings, now time.Time) (waiting bool) {
	in.credits = in.credits[:0]
	for _, b := range in.backlogs {
		crowded := held.compressed >= in.limit && b.compressed > 0 || held.inflated >= in.limit+in.free && b.inflated > 0
		if crowded && b.full && now.Sub(b.movedAt) > staleAfter && !in.demand.met(now) {
			held.compressed, held.inflated = held.compressed-b.compressed, held.inflated-b.inflated
			in.rewind(b, 0)
		}
		credit := b.credit(in.limit/max(held.behind, 1), now)
		in.credits, waiting = append(in.credits, fetch.Credit{Cursor: b.cursor, Bytes: credit}), waiting || credit == 0 || !b.empty()
	}
	in.fetcher.Allow(in.credits, in.limit-held.compressed)
	return waiting
}

func (in *intake) rewind(b *backlog, pause time.Duration) {
	b.clear()
	in.fetcher.Rewind(b.cursor, b.admitted, pause)
}

// demand tells a member that is merely slow from one whose workers lack records.
type demand struct {
	queued   bool // records are ready, and wait for a worker or for the rate
	done     int64
	workedAt time.Time // when done last rose
}

func (d *demand) observe(f *flow.Flow, now time.Time) {
	var done int64
	if d.queued, done = f.Supply(); done > d.done {
		d.done, d.workedAt = done, now
	}
}

// met reports whether work goes on, and would go no faster with other records.
func (d *demand) met(now time.Time) bool { return d.queued && now.Sub(d.workedAt) <= staleAfter }

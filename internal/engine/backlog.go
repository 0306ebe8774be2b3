package engine

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/engine/fetch"
	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/records"
	"github.com/sluice/sluice/internal/track"
)

// backlog is what has been fetched for one partition, and is not yet in the flow.
type backlog struct {
	part     *flow.Partition
	cursor   *fetch.Cursor
	kind     topicKind
	restored track.Restored

	// In the order of the log: what the flow has, then the arrivals, then the deliveries.
	admitted   track.Point
	arrivals   []*flow.Arrival
	deliveries []delivery
	end        int64

	inflated, compressed int     // the bytes of the arrivals, and of the deliveries
	batch                int     // the size of a batch, lately
	ratio                float64 // of what a batch costs the budget to its size

	room      flow.Room
	full      bool
	movedAt   time.Time // when the flow last took something, or there came to be something to take
	fetchedAt time.Time

	fetchErr, unpackErr error
	news                bool // the flow has yet to hear of them
}

type delivery struct {
	fetch.Delivery
	size int
}

func newBacklog(p *flow.Partition, cursor *fetch.Cursor, kind topicKind) *backlog {
	return &backlog{part: p, cursor: cursor, kind: kind, restored: p.Restored, admitted: p.Start, ratio: 4}
}

func (b *backlog) empty() bool  { return len(b.arrivals) == 0 && len(b.deliveries) == 0 }
func (b *backlog) behind() bool { return b.admitted.Offset < b.end }

// fits reports whether the partition has room for a whole batch.
func (b *backlog) fits() bool { return float64(b.batch)*b.ratio <= float64(b.room.Bytes) }

func (b *backlog) receive(d fetch.Delivery, now time.Time) {
	if d.Batches == nil && d.Jump == nil {
		b.fetchErr, b.news = d.Err, true
		return
	}
	if b.empty() {
		b.movedAt = now
	}
	size := 0
	if d.Batches != nil {
		size, b.batch, b.end, b.fetchedAt = len(d.Batches.Data), d.Largest, d.End, now
	}
	b.deliveries, b.compressed = append(b.deliveries, delivery{d, size}), b.compressed+size
}

// next is the batches to inflate, once the flow has taken all that came before them.
func (b *backlog) next() *records.Batches {
	if len(b.arrivals) > 0 || len(b.deliveries) == 0 {
		return nil
	}
	return b.deliveries[0].Batches
}

// unpacked takes the arrivals that were made of the start of the next batches.
func (b *backlog) unpacked(got records.Unpacked, arrivals []*flow.Arrival, order flow.Order) {
	if len(b.next().Data) == 0 {
		b.pop()
	}
	b.arrivals = arrivals
	for _, a := range arrivals {
		b.inflated += a.Cost(order)
	}
	b.ratio = max(b.ratio/2, float64(b.inflated)/float64(got.Bytes), 1)
	if b.unpackErr != nil {
		b.unpackErr, b.news = nil, true
	}
}

func (b *backlog) pop() {
	b.compressed -= b.deliveries[0].size
	b.deliveries[0], b.deliveries = delivery{}, b.deliveries[1:]
}

func (b *backlog) clear() { b.arrivals, b.deliveries, b.inflated, b.compressed = nil, nil, 0, 0 }

// admit gives the flow all that it has room for, and finds out how much is left.
// It reports whether the cursor has gone on past records that were never read.
func (b *backlog) admit(f *flow.Flow, order flow.Order, now time.Time) (overshot bool) {
	for len(b.arrivals) > 0 && f.Admit(b.part, b.arrivals[0], now) {
		a := b.arrivals[0]
		b.arrivals[0], b.arrivals = nil, b.arrivals[1:]
		b.admitted, b.inflated, b.movedAt = track.Point{Offset: a.Fetched.To, Epoch: a.Epoch}, b.inflated-a.Cost(order), now
		b.part.SetEnd(max(b.end, a.Fetched.To))
	}
	for !overshot && len(b.arrivals) == 0 && len(b.deliveries) > 0 && b.deliveries[0].Jump != nil {
		cut := *b.deliveries[0].Jump
		to := b.part.Shared(cut)
		b.part.Jump(to, f.Effects)
		b.admitted, b.restored, overshot = to, b.part.StillRestored(), to != cut
		b.pop()
	}
	if b.news {
		b.part.SetFetchError(cmp.Or(b.fetchErr, b.unpackErr), now, f.Effects)
		b.news = false
	}
	b.room = f.Buffer.Room(b.part)
	b.full = len(b.arrivals) > 0 || b.behind() && (b.room.Bytes == 0 || !b.room.Low && !b.fits())
	if b.full {
		f.Buffer.SetFull(b.part, now)
	}
	return overshot
}

// credit is how many bytes may be fetched, if the partition is to hold no more than its part of them.
func (b *backlog) credit(part int, now time.Time) int {
	room := int(float64(b.room.Bytes-b.inflated) / b.ratio)
	credit, worthwhile := min(room, part)-b.compressed, max(b.batch, 1)
	if now.Sub(b.fetchedAt) < 100*time.Millisecond { // room comes in a trickle, and requests should not
		worthwhile = max(worthwhile, min(part/2, 256<<10))
	}
	if credit >= worthwhile || b.empty() && b.room.Bytes > 0 && (b.room.Low || room >= worthwhile) {
		return max(credit, 1)
	}
	return 0
}

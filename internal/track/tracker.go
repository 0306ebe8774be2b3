// Package track works out what may be committed for one partition whose records
// finish in any order. It does no I/O and no locking.
package track

import (
	"iter"
	"slices"
)

// Point is a place in a partition: the offset to read next, and the leader
// epoch of the record before it, or -1.
type Point struct {
	Offset int64
	Epoch  int32
}

// Unknown is the Point of a partition that has no commit and no fetched record.
var Unknown = Point{-1, -1}

// Range is the offsets from From up to but not including To.
type Range struct{ From, To int64 }

// Ranges are in rising order and do not overlap.
type Ranges []Range

// Contains reports whether one of the ranges holds the offset.
func (rs Ranges) Contains(offset int64) bool {
	rs = rs.from(offset)
	return len(rs) > 0 && rs[0].From <= offset
}

// from drops the ranges that end at or before the offset.
func (rs Ranges) from(offset int64) Ranges {
	i, _ := slices.BinarySearchFunc(rs, offset, func(r Range, offset int64) int {
		if r.To <= offset {
			return -1
		}
		return 1
	})
	return rs[i:]
}

// Tracker follows one partition. Only unfinished records take up memory: any
// other offset below Next is finished, whether it was handled, filtered or
// never existed. D is what the caller attaches to each block.
type Tracker[D any] struct {
	oldest, newest *Block[D] // a list of the blocks with unfinished records
	next           Point     // just past the last record fetched
	high           int64     // just past the highest record finished

	// What an earlier owner finished beyond next. It holds only while the log
	// shows no leader epoch above restoredEpoch.
	restored      Ranges
	restoredEpoch int32
}

// Block is records that were added together.
type Block[D any] struct {
	Data D

	older, newer *Block[D]
	before       Point // the tracker's next, before the block
	from         int64 // the first offset fetched, which need not be in offsets
	epoch        int32
	offsets      []int64
	finished     []bool
	first        int // every record before this index is finished
	left         int
}

// New returns a tracker that starts at a committed point, or at [Unknown].
func New[D any](start Point) *Tracker[D] { return &Tracker[D]{next: start, restoredEpoch: -1} }

// Next is the point just past the last record fetched.
func (t *Tracker[D]) Next() Point { return t.next }

// Expect is called before records of a leader epoch are added. It returns the
// offsets that an earlier owner finished, which the caller leaves out.
func (t *Tracker[D]) Expect(epoch int32) Ranges {
	if epoch > t.restoredEpoch {
		t.restored = nil // these offsets may have been truncated and used again
	}
	return t.restored
}

// Add notes that the records in fetched have arrived, all of one leader epoch,
// and that those at the given rising offsets need work. The tracker keeps the
// slice. Fetched must not begin below Next.
func (t *Tracker[D]) Add(fetched Range, epoch int32, offsets []int64, data D) *Block[D] {
	b := &Block[D]{
		Data: data, before: t.next, from: fetched.From, epoch: epoch,
		offsets: offsets, finished: make([]bool, len(offsets)), left: len(offsets),
	}
	if t.next.Offset < 0 {
		b.before.Offset = fetched.From
	}
	t.next = Point{fetched.To, epoch}
	t.restored = t.restored.from(fetched.To)
	if b.left == 0 {
		return b
	}
	if b.older = t.newest; b.older == nil {
		t.oldest = b
	} else {
		b.older.newer = b
	}
	t.newest = b
	return b
}

// Finish notes that n of a block's records, from index first on, need no more work.
// Doing so twice, or after a record was truncated away, has no effect.
func (t *Tracker[D]) Finish(b *Block[D], first, n int) {
	last := -1
	for i := first; i < first+n; i++ {
		if !b.finished[i] {
			b.finished[i], last = true, i
			b.left--
		}
	}
	if last < 0 {
		return
	}
	if t.high = max(t.high, b.offsets[last]+1); b.left == 0 {
		t.unlink(b)
		return
	}
	for b.finished[b.first] {
		b.first++
	}
}

func (t *Tracker[D]) unlink(b *Block[D]) {
	if b.older == nil {
		t.oldest = b.newer
	} else {
		b.older.newer = b.newer
	}
	if b.newer == nil {
		t.newest = b.older
	} else {
		b.newer.older = b.older
	}
	b.older, b.newer = nil, nil
}

// Truncate notes that offsets from the point on will name other records.
func (t *Tracker[D]) Truncate(to Point) {
	high := min(t.high, to.Offset)
	for b, i := range t.unfinished() {
		if b.offsets[i] >= to.Offset {
			t.Finish(b, i, 1)
		}
	}
	t.next, t.high, t.restored, t.restoredEpoch = to, high, nil, -1
}

// Oldest returns the unfinished record with the lowest offset, or a nil block.
func (t *Tracker[D]) Oldest() (*Block[D], int) {
	if t.oldest == nil {
		return nil, 0
	}
	return t.oldest, t.oldest.first
}

// Commit is the highest point with nothing unfinished below it.
func (t *Tracker[D]) Commit() Point {
	b := t.oldest
	switch {
	case b == nil:
		return t.next
	case b.offsets[b.first] == b.from:
		return b.before
	}
	return Point{b.offsets[b.first], b.epoch}
}

// Finished yields, in order, the finished ranges between the commit point and
// the highest finished record.
func (t *Tracker[D]) Finished() iter.Seq[Range] {
	return func(yield func(Range) bool) {
		from, end := t.Commit().Offset, min(t.high, t.next.Offset)
		for b, i := range t.unfinished() {
			gap := b.offsets[i]
			if gap >= end {
				break
			}
			if gap > from && !yield(Range{from, gap}) {
				return
			}
			from = gap + 1
		}
		if from < end && !yield(Range{from, end}) {
			return
		}
		for _, r := range t.restored {
			if !yield(Range{max(r.From, t.next.Offset), r.To}) {
				return
			}
		}
	}
}

// unfinished yields records in offset order. They may be finished along the way.
func (t *Tracker[D]) unfinished() iter.Seq2[*Block[D], int] {
	return func(yield func(*Block[D], int) bool) {
		for b := t.oldest; b != nil; {
			newer := b.newer
			for i := b.first; i < len(b.offsets); i++ {
				if !b.finished[i] && !yield(b, i) {
					return
				}
			}
			b = newer
		}
	}
}

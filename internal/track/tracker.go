// Package track works out what may be committed for one partition whose records
// finish in any order. It does no I/O and no locking.
package track

import (
	"fmt"
	"iter"
	"slices"

	"github.com/sluice/sluice"
)

// Partition names a partition.
type Partition struct {
	Topic  string
	Number int32
}

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Number) }

// At is the position of one of the partition's offsets.
func (p Partition) At(offset int64) sluice.Position {
	return sluice.Position{Topic: p.Topic, Partition: p.Number, Offset: offset}
}

// Commit is what a group stores for a partition.
type Commit struct {
	Partition Partition
	Log       Log
	Point
	Metadata string
}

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

// below drops the offsets from this one on.
func (rs Ranges) below(offset int64) Ranges {
	n := len(rs) - len(rs.from(offset))
	if n < len(rs) && rs[n].From < offset {
		return append(rs[:n:n], Range{rs[n].From, offset})
	}
	return rs[:n]
}

// Tracker follows one partition. Only unfinished records take up memory: any
// other offset below Next is finished, whether it was handled, filtered or
// never existed. D is what the caller attaches to each block.
type Tracker[D any] struct {
	oldest, newest *Block[D] // a list of the blocks with unfinished records
	next           Point     // just past the last record fetched
	high           int64     // just past the highest record finished

	restored Restored // beyond next
	pins     pins
	ends     epochEnds // of the epochs before next's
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
func New[D any](start Point) *Tracker[D] {
	return &Tracker[D]{next: start, restored: nothingRestored}
}

// Next is the point just past the last record fetched.
func (t *Tracker[D]) Next() Point { return t.next }

// Restored is what the caller leaves out of the records that it adds.
func (t *Tracker[D]) Restored() Restored { return t.restored }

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
	t.next, t.ends = Point{fetched.To, epoch}, t.ends.enter(epoch, b.before)
	if reach := t.restored.reach(epoch); len(t.restored.ranges) > 0 && reach < fetched.To {
		t.pins = t.pins.below(max(fetched.From, reach)) // the others are to be handled again
	}
	if t.restored.ranges = t.restored.ranges.from(fetched.To); len(t.restored.ranges) == 0 || epoch > t.restored.epoch {
		t.restored = nothingRestored
	}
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
	high := t.high
	for b, i := range t.unfinished(nil) {
		if b.offsets[i] >= to.Offset {
			t.Finish(b, i, 1)
		}
	}
	t.next, t.high, t.pins, t.ends = to, high, t.pins.below(to.Offset), t.ends.before(to.Epoch)
	// If the earlier owner saw an epoch end here, compaction may have removed just the next one. The later ones tell.
	if end, known := t.restored.ends.of(to.Epoch); !known || end != to {
		t.restored, t.high = nothingRestored, min(high, to.Offset)
	}
}

// Oldest returns the unfinished record with the lowest offset, or a nil block.
func (t *Tracker[D]) Oldest() (*Block[D], int) {
	if t.oldest == nil {
		return nil, 0
	}
	return t.oldest, t.oldest.first
}

// Commit is the highest point with nothing unfinished below it, were the
// records at some further offsets finished too. Those are in rising order.
func (t *Tracker[D]) Commit(also ...int64) Point {
	for b, i := range t.unfinished(also) {
		if b.offsets[i] == b.from {
			return b.before
		}
		return Point{b.offsets[i], b.epoch}
	}
	return t.next
}

// Finished yields, in order, the finished ranges between the commit point and
// the highest finished record. It takes further offsets as Commit does.
func (t *Tracker[D]) Finished(also ...int64) iter.Seq[Range] {
	return func(yield func(Range) bool) {
		from, end := t.Commit(also...).Offset, min(t.high, t.next.Offset)
		if len(also) > 0 {
			end = max(end, also[len(also)-1]+1)
		}
		for b, i := range t.unfinished(also) {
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
		for _, r := range t.restored.ranges {
			if !yield(Range{max(r.From, t.next.Offset), r.To}) {
				return
			}
		}
	}
}

// Blocks yields those with unfinished records, oldest first. They may be finished along the way.
func (t *Tracker[D]) Blocks() iter.Seq[*Block[D]] {
	return func(yield func(*Block[D]) bool) {
		for b := t.oldest; b != nil; {
			newer := b.newer
			if !yield(b) {
				return
			}
			b = newer
		}
	}
}

// unfinished yields records in offset order, but for those at some rising offsets.
func (t *Tracker[D]) unfinished(except []int64) iter.Seq2[*Block[D], int] {
	return func(yield func(*Block[D], int) bool) {
		for b := range t.Blocks() {
			for i := b.first; i < len(b.offsets); i++ {
				switch {
				case b.finished[i]:
				case len(except) > 0 && except[0] == b.offsets[i]:
					except = except[1:]
				case !yield(b, i):
					return
				}
			}
		}
	}
}

// Counts reports whether the record at an index still holds back the commit.
func (b *Block[D]) Counts(i int) bool { return !b.finished[i] }

// Unfinished lists the indexes of the records that do.
func (b *Block[D]) Unfinished() []int {
	indexes := make([]int, 0, b.left)
	for i := b.first; i < len(b.offsets); i++ {
		if !b.finished[i] {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// Shrink forgets the finished records, and numbers the others, whose offsets are given, from 0.
func (b *Block[D]) Shrink(offsets []int64) {
	b.offsets, b.finished, b.first = offsets, make([]bool, len(offsets)), 0
}

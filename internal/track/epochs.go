package track

import (
	"math"
	"slices"
)

// epochEnds is where each of the latest former leader epochs ended, in the log that was read. Both
// offsets and epochs rise. If the first has epoch -1, reading began there.
//
// A broker can say where an epoch ends in its log. But a deposed leader may have gone on writing in its
// epoch, and be elected again uncleanly. Only the reader knows that it was given other records at those offsets.
type epochEnds []Point

const mostEpochs = 8

// enter notes that records of an epoch follow a point.
func (e epochEnds) enter(epoch int32, after Point) epochEnds {
	switch {
	case epoch == after.Epoch:
		return e
	case epoch < after.Epoch || epoch == 0:
		return nil // what came before is no longer in the log, or was nothing
	}
	return append(slices.Clip(e), after).latest()
}

func (e epochEnds) latest() epochEnds { return e[max(len(e)-mostEpochs, 0):] }

func (e epochEnds) before(epoch int32) epochEnds {
	if i := slices.IndexFunc(e, func(end Point) bool { return end.Epoch >= epoch }); i >= 0 {
		return e[:i]
	}
	return e
}

// of is the end of an epoch or, if none of that was read, of the one before.
func (e epochEnds) of(epoch int32) (end Point, known bool) {
	for _, end := range slices.Backward(e) {
		if end.Epoch <= epoch {
			return end, true
		}
	}
	return Unknown, false
}

// Shared takes the point to which a broker says that its log was cut, and returns the last
// that what was read can have in common with it. If that has an earlier epoch, ask the broker about it too.
func (t *Tracker[D]) Shared(cut Point) Point {
	if end, known := t.ends.of(cut.Epoch); known && 0 <= cut.Epoch && cut.Epoch < t.next.Epoch {
		return Point{min(end.Offset, cut.Offset), end.Epoch}
	}
	return cut
}

// Restored is the offsets above the commit that an earlier owner finished.
type Restored struct {
	ranges Ranges
	epoch  int32 // the highest that it had seen
	ends   epochEnds
}

var nothingRestored = Restored{epoch: -1}

// In returns the offsets that hold for records of a leader epoch, or all of them for -1.
// Where the earlier owner had another epoch, the log was truncated and its offsets used again.
func (r Restored) In(epoch int32) Ranges { return r.ranges.below(r.reach(epoch)) }

// reach is the offset below which the records of an epoch are those that the earlier owner had.
func (r Restored) reach(epoch int32) int64 {
	switch end, known := r.ends.of(epoch); {
	case epoch > r.epoch:
		return 0
	case epoch < 0 || epoch == r.epoch || !known:
		return math.MaxInt64
	case epoch == end.Epoch:
		return end.Offset
	}
	return 0
}

// continuing returns the ends for a commit that carries these ranges on, given those of what was read up to a point.
func (r Restored) continuing(read epochEnds, next Point) epochEnds {
	if next.Epoch >= r.epoch {
		return read
	}
	reach := r.reach(next.Epoch)
	if reach == math.MaxInt64 {
		return r.ends // with a hole in the list, the next owner would think that an epoch had no records
	}
	// Replicas compact at their own pace, so this one may have had more of the epoch.
	last := Point{max(reach, next.Offset), next.Epoch}
	ends := append(slices.Clip(read), last)
	for _, end := range r.ends {
		if end.Epoch > last.Epoch {
			ends = append(ends, Point{max(end.Offset, last.Offset), end.Epoch})
		}
	}
	return ends.latest()
}

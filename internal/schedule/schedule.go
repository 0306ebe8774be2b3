// Package schedule decides which lane of records runs next. A lane is records
// that must be handled one at a time, in order. The package does no I/O and no
// locking, and is told the time.
//
// Partitions take turns. Within one, the lane with the oldest head goes first,
// which keeps finished records close together and the commit point moving.
package schedule

import (
	"math"
	"time"
)

// Item is Count consecutive records of a chunk. Seq, that of the first, rises
// with the order of arrival in a partition.
type Item[C any] struct {
	Seq   int64
	Count int
	Chunk C
}

// Lane is always in one place: ready in its queue, asleep, or taken by the caller.
type Lane[C any] struct {
	queue *Queue[C]
	key   uint64
	keyed bool
	items fifo[Item[C]]
	first [1]Item[C] // the start of items, since most lanes never hold two
}

// Items are the lane's records, oldest first, valid until the next call of the Scheduler.
func (l *Lane[C]) Items() []Item[C] { return l.items.all() }

// Queue is the lanes of one partition. Make it with [Scheduler.NewQueue].
type Queue[C any] struct {
	keyed map[uint64]*Lane[C]
	// Ready lanes. New ones arrive already sorted, and so skip the heap.
	fresh    fifo[ranked[*Lane[C]]]
	returned heap[*Lane[C]]

	newest  int64 // the highest rank that has entered fresh
	horizon int64 // no lane is taken whose head is at or past this
	inTurn  bool
	dropped bool
}

// Open is the horizon that holds nothing back.
const Open = math.MaxInt64

// Horizon is the Seq from which records are held back.
func (q *Queue[C]) Horizon() int64 { return q.horizon }

// Oldest is the Seq of the oldest head among the ready lanes, or [Open].
func (q *Queue[C]) Oldest() int64 {
	oldest := int64(Open)
	if fresh := q.fresh.all(); len(fresh) > 0 {
		oldest = fresh[0].rank
	}
	if len(q.returned) > 0 {
		oldest = min(oldest, q.returned[0].rank)
	}
	return oldest
}

// Ready reports whether one of the queue's lanes could be taken.
func (q *Queue[C]) Ready() bool { return q.Oldest() < q.horizon }

// Scheduler holds the lanes of all partitions. The zero value is ready for use.
type Scheduler[C any] struct {
	turns  fifo[*Queue[C]] // every ready queue, and perhaps some that no longer are
	first  *Queue[C]       // if not nil, it goes before them
	asleep heap[*Lane[C]]  // ranked by when they wake, counted from epoch
	epoch  time.Time
	spare  []*Lane[C]
}

// NewQueue adds a partition.
func (s *Scheduler[C]) NewQueue() *Queue[C] {
	return &Queue[C]{keyed: map[uint64]*Lane[C]{}, horizon: Open}
}

// Add appends records to the lane of a key.
func (s *Scheduler[C]) Add(q *Queue[C], key uint64, item Item[C]) {
	if lane := q.keyed[key]; lane != nil {
		lane.items.push(item)
		return
	}
	lane := s.newLane(q, item)
	lane.key, lane.keyed, q.keyed[key] = key, true, lane
}

// AddAlone gives records a lane of their own.
func (s *Scheduler[C]) AddAlone(q *Queue[C], item Item[C]) { s.newLane(q, item) }

func (s *Scheduler[C]) newLane(q *Queue[C], item Item[C]) *Lane[C] {
	var lane *Lane[C]
	if last := len(s.spare) - 1; last >= 0 {
		lane, s.spare = s.spare[last], s.spare[:last]
	} else {
		lane = new(Lane[C])
	}
	lane.queue, lane.items.buf = q, lane.first[:0]
	lane.items.push(item)
	s.ready(lane)
	return lane
}

func (s *Scheduler[C]) ready(lane *Lane[C]) {
	q, entry := lane.queue, ranked[*Lane[C]]{lane.Items()[0].Seq, lane}
	if entry.rank >= q.newest {
		q.fresh.push(entry)
		q.newest = entry.rank
	} else {
		q.returned.push(entry)
	}
	s.giveTurn(q)
}

func (s *Scheduler[C]) giveTurn(q *Queue[C]) {
	if !q.inTurn && q.Ready() {
		q.inTurn = true
		s.turns.push(q)
	}
}

// Ready reports whether Take would return a lane.
func (s *Scheduler[C]) Ready() bool {
	for len(s.turns.all()) > 0 {
		if s.turns.all()[0].Ready() {
			return true
		}
		s.turns.pop().inTurn = false
	}
	return false
}

// Take returns the next lane, or nil. It stays the caller's until [Scheduler.Return].
func (s *Scheduler[C]) Take() *Lane[C] {
	if !s.Ready() {
		return nil
	}
	q := s.first
	if s.first = nil; q == nil || !q.Ready() {
		q = s.turns.pop()
		q.inTurn = false
		defer s.giveTurn(q)
	}
	if len(q.returned) > 0 && q.returned[0].rank == q.Oldest() {
		return q.returned.pop()
	}
	return q.fresh.pop().value
}

// Untake puts back the lane that was just taken, and gives its queue its turn again.
func (s *Scheduler[C]) Untake(lane *Lane[C]) {
	s.ready(lane)
	s.first = lane.queue
}

// Return gives back a taken lane without its first n records. Unless wake is
// zero, the lane sleeps until then.
func (s *Scheduler[C]) Return(lane *Lane[C], n int, wake time.Time) {
	const maxSpare = 4096
	for n > 0 {
		head := &lane.Items()[0]
		gone := min(n, head.Count)
		if n, head.Seq, head.Count = n-gone, head.Seq+int64(gone), head.Count-gone; head.Count == 0 {
			lane.items.pop()
		}
	}
	switch q := lane.queue; {
	case q.dropped:
	case len(lane.Items()) == 0:
		if lane.keyed {
			delete(q.keyed, lane.key)
		}
		if *lane = (Lane[C]{}); len(s.spare) < maxSpare {
			s.spare = append(s.spare, lane)
		}
	case wake.IsZero():
		s.ready(lane)
	default:
		if len(s.asleep) == 0 {
			s.epoch = wake
		}
		s.asleep.push(ranked[*Lane[C]]{int64(wake.Sub(s.epoch)), lane})
	}
}

// Advance wakes the lanes that are due, and returns when the next one is, or zero.
func (s *Scheduler[C]) Advance(now time.Time) time.Time {
	for len(s.asleep) > 0 {
		if wake := s.epoch.Add(time.Duration(s.asleep[0].rank)); wake.After(now) {
			return wake
		}
		s.ready(s.asleep.pop())
	}
	return time.Time{}
}

// WakeIf wakes early each of a queue's sleeping lanes whose head matches.
func (s *Scheduler[C]) WakeIf(q *Queue[C], matches func(head Item[C]) bool) {
	s.asleep.remove(func(lane *Lane[C]) bool {
		wake := lane.queue == q && matches(lane.Items()[0])
		if wake {
			s.ready(lane)
		}
		return wake
	})
}

// SetHorizon holds back a queue's records from seq on.
func (s *Scheduler[C]) SetHorizon(q *Queue[C], seq int64) {
	q.horizon = seq
	s.giveTurn(q)
}

// Drop forgets a queue. Lanes of it that are taken may still be returned.
func (s *Scheduler[C]) Drop(q *Queue[C]) {
	*q = Queue[C]{dropped: true, inTurn: q.inTurn}
	s.asleep.remove(func(lane *Lane[C]) bool { return lane.queue == q })
}

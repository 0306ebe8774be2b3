package flow

import (
	"errors"
	"iter"
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/engine/attempt"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/schedule"
)

// Run is the records that one worker handles between two visits to the flow: a
// batch, or a series of single calls. Each worker reuses one, and fills in the
// exported fields.
type Run struct {
	Slots []Slot
	// Outputs has one for each slot, in a transformer. No slot starts once they come to OutputRoom.
	Outputs    []Output
	OutputRoom int
	// Undecodable is the outcome of a record that cannot be decoded.
	Undecodable Outcome
	// Worked is the time spent decoding and handling, and Waited that spent on the store.
	Worked, Waited time.Duration
	// Limit, if not zero, is the most records that later runs should have.
	Limit int
	// Time is how long later runs should take, if that is longer than usual.
	Time time.Duration

	segments []segment // in slot order
	chunks   []*Chunk  // that it holds
	open     Span      // the slots that are not yet settled
	call     attempt.Call
	size     int // about the memory that it takes once decoded
	place    int // among the flow's runs

	ticket  limit.Ticket
	result  limit.Result
	refusal error     // the last
	settled time.Time // when it last was
}

// Span is the slots from From up to but not including To.
type Span struct{ From, To int }

// Slot is one record in a run.
type Slot struct {
	Record
	Attempts int32 // made in place before this run
	Outcome  Outcome
	First    uint16 // for a copy, the slot with the same id
	// Failure is set with the outcomes that have an error. If it is set from the
	// start, the record broke the filter or the order key.
	Failure *Failure
}

// Failure is why a slot did not pass.
type Failure struct {
	Err error
	ID  string // the message's, if it got as far as having one
}

// Outcome is what became of a slot.
type Outcome uint8

// The outcomes.
const (
	Pending Outcome = iota // it is for the handler

	// These let the lane go on.
	Handled
	Duplicate
	Rejected // it never reached the handler, and leaves its lane for the Router

	// These block it.
	Untried // or interrupted
	Failed
	FailedTogether // its batch failed, naming no record
	Stalled        // something that it needs is unavailable
	Busy           // someone else holds its id
	Apart          // it is to have a run of its own. If it had one, it is busy. Its Failure, if any, is a RetryAfter

	Copied // an earlier slot has its id, and decides its outcome
)

// Passes reports whether the slot's lane may go on.
func (o Outcome) Passes() bool { return Handled <= o && o <= Rejected }

// segment is the slots that came from one lane.
type segment struct {
	Span
	lane      *schedule.Lane[*Chunk] // nil once it is returned
	partition *Partition

	passed  int       // leading records that have left the lane
	blocked bool      // a record has not, so those after it do not count
	wake    time.Time // when that record is to be tried again
	givenUp bool      // or it goes to the Router, with the lane
}

// Lane is the slots of the lane that a slot came from.
func (r *Run) Lane(slot int) Span {
	return r.segments[sort.Search(len(r.segments), func(i int) bool { return slot < r.segments[i].To })].Span
}

// Lanes yields the slots of each lane.
func (r *Run) Lanes() iter.Seq[Span] {
	return func(yield func(Span) bool) {
		for i := range r.segments {
			if !yield(r.segments[i].Span) {
				return
			}
		}
	}
}

// Open is the slots that are not yet settled.
func (r *Run) Open() Span { return r.open }

// begin has the run hold its records, which have the given bytes.
func (r *Run) begin(call attempt.Call, bytes int, outputs bool) {
	if spare := cap(r.Slots) - len(r.Slots); spare > max(len(r.Slots), 16) && spare*slotCost > r.size {
		r.Slots, r.segments, r.Outputs = slices.Clone(r.Slots), slices.Clone(r.segments), nil // left from a far larger run
	}
	r.call, r.size, r.open = call, bytes+cap(r.Slots)*slotCost, Span{0, len(r.Slots)}
	for i := range r.segments {
		s := &r.segments[i]
		s.partition.taken++
		s.partition.reached = max(s.partition.reached, r.Slots[s.To-1].seq()+1)
	}
	for _, c := range r.chunks {
		c.holders++
	}
	if outputs {
		grow(&r.Outputs, len(r.Slots))
	}
}

// reached is how many slots had their turn.
func (r *Run) reached() (n int) {
	for i := range r.segments {
		if n += r.segments[i].passed; r.segments[i].blocked {
			n++
		}
	}
	return n
}

var errUncounted = errors.New("the input is to be handled again, so this output was not written")

func (r *Run) end(effects *Effects) {
	for _, c := range r.chunks {
		c.holders--
	}
	for _, output := range r.Outputs {
		effects.discard(output, errUncounted)
	}
	r.clear()
}

// clear empties a run, and leaves all its spare elements zero.
func (r *Run) clear() {
	clear(r.Slots)
	clear(r.Outputs)
	clear(r.segments)
	clear(r.chunks)
	r.result, r.refusal = limit.Result{Refused: r.result.Refused[:0]}, nil
	r.Slots, r.Outputs, r.segments, r.chunks = r.Slots[:0], r.Outputs[:0], r.segments[:0], r.chunks[:0]
}

// Shed gives up the spare elements of a run that has ended.
func (r *Run) Shed() {
	r.Slots, r.Outputs, r.segments, r.chunks, r.result.Refused = nil, nil, nil, nil, nil
}

// grow adds n zero elements to one of a run's slices, and returns them to be filled in place.
func grow[T any](s *[]T, n int) []T {
	*s = slices.Grow(*s, n)[:len(*s)+n]
	return (*s)[len(*s)-n:]
}

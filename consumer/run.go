package consumer

import (
	"context"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/internal/schedule"
)

// run is the records that one worker handles between two visits to the engine's
// lock: a batch, or a series of single calls. Each worker reuses one.
//
// A run can be cut at any time, after which no more of its records start. The
// records before the running one, and those after it once it is cut, can then be
// settled by another goroutine. That is how a call that turns out slow holds up
// neither other lanes, nor marks, nor claims.
type run struct {
	slots      []slot
	segments   []segment // in slot order
	checkEvery int       // how many slots may start on one look at the clock
	size       int       // about the memory that it takes once decoded
	began      time.Time
	probe      bool // it tests whether an outage is over

	// cursor is the number of slots that have started, with cutBit. All but the
	// last of them have their outcomes.
	cursor atomic.Int64
	// ctx is the handlers' context. It is cancelled only together with a cut.
	ctx    context.Context
	cancel context.CancelCauseFunc

	active bool // guarded by the engine's mutex, as is looks
	looks  int  // times that watch has seen it started

	// settling is held to settle slots or to use their claims. It is taken
	// before the engine's mutex.
	settling sync.Mutex
	from, to int           // the slots that are not yet settled
	claims   []dedup.Claim // those held; each token's Index is its slot
	leaseEnd moment

	// filled gets one value each time that the worker waits: true if the run has
	// records again, and false if the worker is to look for itself.
	filled chan bool

	// For whoever settles the run once it has ended.
	earlier *run // in the pool's list
	took    time.Duration
	marked  bool

	// For the worker alone.
	leased  bool // it acquired claims
	keeper  *lease.Keeper
	waited  time.Duration // for the store
	scratch scratch
}

// slot is one record in a run.
type slot struct {
	record
	attempts int32 // made in place before this run
	outcome  outcome
	first    uint16 // for a copy, the slot with the same id
	err      error
}

// segment is the slots that came from one lane.
type segment struct {
	lane       *schedule.Lane[*chunk] // nil once it is returned
	partition  *partition
	start, end int

	passed  int       // leading records that have left the lane
	blocked bool      // a record has not, so those after it do not count
	wake    time.Time // when that record is to be tried again
	routed  *routing  // or its place in the router's queue
}

type outcome uint8

const (
	pending outcome = iota // not tried, or interrupted

	// These let the lane go on.
	handled
	duplicate
	rejected // it never reached the handler, and leaves its lane for the Router

	// These block it.
	failed
	failedTogether // its batch failed, naming no record
	stalled        // something that it needs is unavailable
	busy           // someone else holds its id

	copied // an earlier slot has its id, and decides its outcome
)

func (o outcome) passes() bool { return handled <= o && o <= rejected }

const cutBit = 1 << 40

// start moves the cursor on to n started slots, unless the run has been cut.
func (r *run) start(n int) bool {
	cursor := r.cursor.Load()
	return cursor&cutBit == 0 && r.cursor.CompareAndSwap(cursor, int64(n))
}

// laneOf is the index of the segment that holds a slot.
func (r *run) laneOf(slot int) int {
	return sort.Search(len(r.segments), func(lane int) bool { return slot < r.segments[lane].end })
}

// cut lets no more slots start, and returns how many have.
func (r *run) cut() int { return int(r.cursor.Or(cutBit) &^ cutBit) }

func (r *run) progress() (started int, cut bool) {
	cursor := r.cursor.Load()
	return int(cursor &^ cutBit), cursor&cutBit != 0
}

// abort cuts the run and cancels its handler.
func (r *run) abort(why error) {
	r.cut()
	r.cancel(why)
}

// grow adds n zero elements to one of a run's slices, and returns them to be filled in place.
func grow[T any](s *[]T, n int) []T {
	*s = slices.Grow(*s, n)[:len(*s)+n]
	return (*s)[len(*s)-n:]
}

// clear empties a run, and leaves all its spare elements zero.
func (r *run) clear() {
	clear(r.slots)
	clear(r.segments)
	clear(r.claims)
	r.slots, r.segments, r.claims, r.scratch.raw = r.slots[:0], r.segments[:0], r.claims[:0], sluice.Record{}
}

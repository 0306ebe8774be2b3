package consumer

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/schedule"
)

// A run is sized to take about runTime, so that its fixed costs are shared by many
// records. With a store it is shorter, since a crash repeats what is not yet marked.
// While another worker is free, it takes on further lanes only up to spreadTime.
const (
	runTime       = 10 * time.Millisecond
	markedRunTime = 4 * time.Millisecond
	spreadTime    = 250 * time.Microsecond
	runRecords    = 2048
	cachedRecords = 512 // the limit without a store, under which a run's messages stay in the processor's cache
	runBytes      = 1 << 20
	slotCost      = 320 // about what a run takes for a record beside its bytes: a message, a slot and a segment

	// reach is how far a lane may run ahead of its partition's older lanes, which
	// keeps the finished offsets compact enough for a commit's metadata.
	reach = 2048
)

// pace learns how many records to put in a run.
type pace struct {
	cost   time.Duration // to decode and handle one record, on average
	window int           // if not zero, a limit set after a run was cut short and its rest wasted
}

func (p *pace) records(within time.Duration) int {
	n := min(max(int(within/max(p.cost, 1)), 1), runRecords)
	if p.window > 0 {
		return min(n, p.window)
	}
	return n
}

// observe takes in a run of some size, of which some records were reached.
func (p *pace) observe(size, reached int, took time.Duration) {
	const smallestWindow = 16
	if reached > 0 {
		p.cost += (took/time.Duration(reached) - p.cost) / 2
	}
	if reached < size {
		p.window = max(reached, smallestWindow)
	} else if p.window *= 2; p.window >= runRecords {
		p.window = 0
	}
}

// shortBatch is what the last try at a batch lacked, which spares trying again
// for every record that arrives.
type shortBatch struct {
	records, bytes int
	until          time.Time
}

func (s *shortBatch) add(records, bytes int) {
	if s.records, s.bytes = s.records-records, s.bytes-bytes; s.records <= 0 || s.bytes <= 0 {
		*s = shortBatch{}
	}
}

// quota is how much a run may hold.
type quota struct {
	records, bytes int
	spread         int  // it takes no further lane once it has this many records
	met            bool // a record was left out for lack of room
}

// mayStart reports whether a run may start now, and its quota. If the wait for
// one has a known end, it sets the alarm. Locked.
func (e *engine) mayStart(now time.Time) (q quota, ok bool) {
	if e.paused || e.storeRetries > 0 || len(e.routing) >= maxRouting {
		return q, false
	}
	if now.After(e.memberUntil.get()) {
		// After a long pause or a lost connection, the partitions may be someone
		// else's. An accepted commit shows that they are not.
		e.commitSoon.send()
		return q, false
	}
	waits := [...]time.Time{e.rateAt, e.short.until, {}}
	if e.outage.Cause() != nil {
		waits[2] = e.outage.ProbeAt()
	}
	for _, until := range waits {
		if now.Before(until) {
			e.setAlarm(until)
			return q, false
		}
	}

	q = quota{records: min(e.pace.records(runTime), cachedRecords), spread: e.pace.records(spreadTime), bytes: runBytes}
	if e.store != nil {
		q.records = e.pace.records(markedRunTime)
	}
	// A call that hangs keeps its whole run decoded, so runs share a quarter of the budget.
	room := max(e.budget.limit/4-e.pool.held, 0) / 4
	q.records, q.bytes = min(q.records, max(room/slotCost, 1)), min(q.bytes, room)
	if len(e.pool.idle) == 0 && len(e.pool.runs) == e.workers {
		q.spread = q.records
	}
	if e.batch != nil {
		q = quota{records: e.batch.size, spread: e.batch.size, bytes: e.batch.bytes}
	}
	if e.rate > 0 {
		burst := rateSlack
		if e.batch != nil {
			burst = time.Second
		}
		q.records = int(min(float64(q.records), max(e.rate*burst.Seconds(), 1)))
	}
	if e.outage.Cause() != nil {
		q.records = 1
	}
	return q, true
}

// rateSlack is how much unused rate is kept, to make up for a late alarm.
const rateSlack = 10 * time.Millisecond

// take fills an empty run from the ready lanes, and reports whether it did. Locked.
func (e *engine) take(r *run, now time.Time) bool {
	if !e.lanes.Ready() {
		return false
	}
	q, ok := e.mayStart(now)
	if !ok {
		return false
	}
	bytes := q.bytes
	for !q.met && len(r.slots) < min(q.spread, q.records) {
		lane, inTurn := e.nextLane(r)
		if lane == nil {
			break
		}
		switch {
		case e.divert(lane, now) || e.extend(r, lane, &q, now):
		case inTurn:
			e.lanes.Untake(lane) // it will fit at the head of the next run
		default:
			e.lanes.Return(lane, 0, time.Time{})
		}
	}
	if len(r.slots) == 0 || e.batch != nil && e.holdBatch(r, q, now) {
		return false
	}

	for i := range r.segments {
		s := &r.segments[i]
		s.partition.taken++
		s.partition.reached = max(s.partition.reached, r.slots[s.end-1].seq()+1)
	}
	if (cap(r.slots)-len(r.slots))*slotCost > bytes { // room left from a larger run counts too
		r.slots, r.segments, r.claims = slices.Clone(r.slots), slices.Clone(r.segments), nil
	}
	r.size = bytes - q.bytes + cap(r.slots)*slotCost
	e.pool.held += r.size
	// Reading the clock would be much of the cost of a handler that does next to nothing.
	r.began, r.checkEvery = now, 1
	if e.pace.cost < 500*time.Nanosecond && e.store == nil {
		r.checkEvery = 16
	}
	if r.probe = e.outage.Cause() != nil; r.probe {
		e.outage.Probe(now)
	}
	if e.rate > 0 {
		if earliest := now.Add(-rateSlack); e.rateAt.Before(earliest) {
			e.rateAt = earliest
		}
		e.rateAt = e.rateAt.Add(time.Duration(float64(len(r.slots)) / e.rate * float64(time.Second)))
	}
	if e.batch == nil && len(r.slots) > 1 {
		e.watchSoon(now)
	}
	return true
}

// nextLane takes a lane for a run. A batch draws on the partitions in turn. Any
// other run keeps to one while it can, since neighbours are cheaper to handle. Locked.
func (e *engine) nextLane(r *run) (lane *schedule.Lane[*chunk], inTurn bool) {
	if last := len(r.segments) - 1; last >= 0 && e.batch == nil {
		if lane = e.lanes.TakeFrom(r.segments[last].partition.queue); lane != nil {
			return lane, false
		}
	}
	return e.lanes.Take(), true
}

// divert deals with a lane whose head is skipped or not yet due. Locked.
func (e *engine) divert(lane *schedule.Lane[*chunk], now time.Time) bool {
	head := recordOf(lane.Items()[0])
	switch p := head.chunk.partition; {
	case len(p.skips) > 0 && p.skips[head.offset()]:
		e.skip(head, lane)
	case head.early(now):
		e.troubleOf(head).wait = WaitDue
		e.giveBack(lane, 0, head.trail().Due)
	default:
		return false
	}
	return true
}

func (r record) early(now time.Time) bool {
	return r.chunk.trails != nil && now.Before(r.chunk.trails[r.index].Due)
}

// extend adds to a run as many of a lane's first records as may go together, and
// reports whether that was any. Locked.
func (e *engine) extend(r *run, lane *schedule.Lane[*chunk], q *quota, now time.Time) bool {
	items, start := lane.Items(), len(r.slots)
	p := items[0].Chunk.partition
	horizon := p.queue.Horizon()
	if older := p.queue.Oldest(); e.batch == nil && older != schedule.Open {
		horizon = min(horizon, older+reach)
	}
	for _, item := range items {
		count := int(max(min(int64(item.Count), horizon-item.Seq), 0))
		if !r.add(recordOf(item), count, q, now) || count < item.Count {
			break
		}
	}
	if len(r.slots) == start {
		return false
	}
	seg := &grow(&r.segments, 1)[0]
	seg.lane, seg.partition, seg.start, seg.end = lane, p, start, len(r.slots)
	return true
}

// untroubled is the history of most records. It is only read.
var untroubled trouble

// add appends up to count consecutive records, and reports whether more of their lane may follow.
func (r *run) add(next record, count int, q *quota, now time.Time) bool {
	p := next.chunk.partition
	unusual := p.returned || len(p.troubles) > 0 || len(p.skips) > 0
	if n := min(count, q.records-len(r.slots)); !unusual && n > 1 && next.span(n) <= q.bytes {
		q.bytes -= next.span(n)
		slots := grow(&r.slots, n)
		for i := range slots {
			slots[i].record = next
			next.index++
		}
		count -= n
	}
	for end := next.index + count; next.index < end; next.index++ {
		t := &untroubled
		if unusual {
			if p.skips[next.offset()] || next.early(now) {
				return false
			}
			t = cmp.Or(p.troubles[next.seq()], t)
		}
		limit := min(q.records, cmp.Or(t.split, q.records))
		if q.met = len(r.slots) >= limit || len(r.slots) > 0 && next.size() > q.bytes; q.met {
			return false
		}
		q.records, q.bytes = limit, q.bytes-next.size()
		s := &grow(&r.slots, 1)[0]
		if s.record = next; t != &untroubled {
			s.attempts, s.err = int32(t.attempts), t.broken
		}
		if t.wait == WaitClaim {
			return false // claims behind one that is busy could be what its holder waits for
		}
	}
	return true
}

// holdBatch puts a batch back if it is not full and may still wait. Locked.
func (e *engine) holdBatch(r *run, q quota, now time.Time) bool {
	if e.batch.wait == 0 || q.met || len(r.slots) >= q.records || q.bytes <= 0 {
		return false
	}
	until := now.Add(e.batch.wait)
	for _, s := range r.segments {
		if due := r.slots[s.start].chunk.fetched.Add(e.batch.wait); due.Before(until) {
			until = due
		}
		if s.partition.draining || e.budget.full[s.partition] {
			return false
		}
	}
	if !now.Before(until) {
		return false
	}
	for _, s := range r.segments {
		e.giveBack(s.lane, 0, time.Time{})
	}
	e.short = shortBatch{q.records - len(r.slots), q.bytes, until}
	e.setAlarm(until)
	r.clear()
	return true
}

// giveBack returns a lane without its first n records, to sleep until wake if
// that is not zero. Locked.
func (e *engine) giveBack(lane *schedule.Lane[*chunk], n int, wake time.Time) {
	e.lanes.Return(lane, n, wake)
	e.short = shortBatch{}
	if !wake.IsZero() {
		e.setAlarm(wake)
	}
}

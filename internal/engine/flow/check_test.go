package flow_test

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/track"
)

// The promises.
var (
	errLoss     = errors.New("no loss")
	errOrder    = errors.New("order")
	errOnce     = errors.New("once")
	errProgress = errors.New("progress")
	errBounded  = errors.New("bounded")
	errLoud     = errors.New("loud")
	errVerdict  = errors.New("only bad records are given up on")
)

type violation struct{ error }

func (v violation) Unwrap() error { return v.error }

func isViolation(err error) bool { return errors.As(err, new(violation)) }

// fail ends the simulation.
func (w *world) fail(promise error, format string, args ...any) {
	panic(violation{fmt.Errorf("%w: at %v, %s", promise, w.elapsed, fmt.Sprintf(format, args...))})
}

// named returns whether the next owner would take an offset to be finished.
func named(c track.Commit) func(offset int64) bool {
	tracker, _ := track.Resume[int](c.Point, c.Metadata, c.Log)
	ranges := tracker.Restored().In(0)
	return func(offset int64) bool { return offset < c.Offset || ranges.Contains(offset) }
}

// before is the last record of the lane that must have had its turn. A skipped one leaves it unseen.
func (r *record) before() *record {
	for r = r.previous; r != nil && r.skipped; {
		r = r.previous
	}
	return r
}

func (m *member) checkRun(w *worker) {
	most := m.Concurrency
	if m.Dedup {
		most *= 7 // the others are claimed ahead, and package work has them wait
	}
	if len(m.running) > most || m.Batch != nil && len(w.Slots) > m.Batch.Size {
		m.fail(errBounded, "there are %d runs, and the last has %d records", len(m.running), len(w.Slots))
	}
}

func (m *member) checkCall(w *worker, slot int) {
	r := m.find(w.Slots[slot].Record)
	before := r.before()
	follows := slot > w.Lane(slot).From && m.Batch != nil && slices.Contains([]*record{r.previous, before}, m.find(w.Slots[slot-1].Record).record)
	switch {
	case r.lane.caller != nil && r.lane.caller != w:
		m.fail(errOrder, "%v starts while another of its lane runs", r.record)
	case m.Limits == nil && before != nil && !r.in.at(before.offset).passed && !follows:
		m.fail(errOrder, "%v starts before %v has had its turn", r.record, before)
	case r.settled || m.Limits == nil && r.successes > 0 || r.successes > r.in.refusals[r.lane]:
		m.fail(errOnce, "%v is handled again", r.record)
	case m.skips[r.record] || r.nature == foreign || m.elapsed < r.due || r.log.owner != r.in || m.ongoing[pause] > 0:
		m.fail(errOrder, "%v starts, though it may not", r.record)
	case m.elapsed < r.notBefore && r.in.refusals[r.lane] == 0: // a lane that is redone forgets its run's outcomes
		m.fail(errOrder, "%v starts before its RetryAfter is over", r.record)
	}
	m.watch.noteStart(r)
}

func (m *member) checkParcel(p flow.Parcel, r held) {
	if p.Foreign != (r.nature == foreign) || len(p.Record.Value) != r.bytes {
		m.fail(errLoss, "the parcel of %v is another record's", r.record)
	}
	_, told := sluice.RetryDelay(p.Cause)
	if !m.Failures.Routable || !p.Foreign && !r.skipped && (!r.failed || told || sluice.IsUnavailable(p.Cause)) {
		m.fail(errVerdict, "%v is routed for %v", r.record, p.Cause)
	}
}

func (m *member) checkOutput(o *output) {
	if o.finished {
		m.fail(errOnce, "%v has a second output", o.record)
	}
	if before := o.before(); before != nil && !before.finished {
		m.fail(errOrder, "the output of %v is committed before that of %v", o.record, before)
	}
}

func (m *member) checkCommit(c track.Commit) {
	log, names := m.logs[c.Partition.Number], named(c)
	if c.Offset < log.Offset {
		m.fail(errOnce, "the commit of %v falls from %d to %d", c.Partition, log.Offset, c.Offset)
	}
	for _, r := range log.records[max(log.Offset, 0):] {
		switch named := names(r.offset); {
		case named && !r.finished && !r.skipped && r.nature != filtered:
			m.fail(errLoss, "%v is committed, but not finished", r)
		case !named && r.finished && m.Limits != nil:
			m.fail(errOnce, "the output of %v is committed, but the next owner would not know", r)
		}
	}
	if log.owner != nil {
		log.owner.learn(c)
	}
}

func (m *member) checkHandover(a *assignment) {
	names := named(a.log.Commit)
	for _, r := range a.log.records {
		if a.states[r.offset].successes > 0 && a.refusals[r.lane] == 0 && !names(r.offset) {
			m.fail(errOnce, "%v will be handled again after a clean handover", r)
		}
	}
}

// checkAdmission lets an arrival overshoot the budget only if there was room before it.
func (m *member) checkAdmission(a *flow.Arrival) {
	if cost := a.Cost(m.Order); cost > 0 && m.flow.Buffer.Free()+cost+len(a.Foreign)*historyBytes <= 0 {
		m.fail(errBounded, "a chunk was admitted to a full buffer")
	}
}

// The most that the buffer may take for a record beside its bytes, and for the history of one that has failed.
const (
	recordBytes  = 1000
	historyBytes = 400
)

// watch is what the checks that take time remember.
type watch struct {
	dueSince    time.Duration // since when a healthy record could have started, and none has
	promptSince time.Duration // likewise, with no backoff to wait for
	probed      []*record     // those that are always unavailable, and were tried since a healthy one was
	throttled   bool          // a lowered limit has been full since dueSince
	slowest     time.Duration // of the runs that handled something, and waited out no timeout or hang
	done        bool

	silentSince map[*state]time.Duration // since when each stuck record has been missing from the problems
}

const watchEvery = 250 * time.Millisecond

// observe only looks, so that it makes up for no wake-up that the flow forgot to ask for.
func (w *world) observe() {
	m := w.member
	m.checkProgress()
	if w.elapsed%time.Second == 0 {
		m.checkLoud()
		m.checkBudget()
	}
	w.watch.done = m.committer.current == nil && len(m.running) == 0 && !m.courier.writing &&
		!slices.ContainsFunc(w.logs, func(log *partition) bool { return log.Offset < int64(w.Records) })
	if w.watch.done {
		m.checkEnd()
	}
	w.after(watchEvery, w.observe)
}

// unsettled yields the records that the member still has to finish, in order.
func (w *world) unsettled() iter.Seq[held] {
	return func(yield func(held) bool) {
		for _, log := range w.logs {
			for offset := max(log.Offset, 0); log.owner != nil && offset < int64(w.Records); offset++ {
				if r := log.owner.at(offset); !r.settled && r.nature != filtered && r.produced <= w.elapsed && !yield(r) {
					return
				}
			}
		}
	}
}

// lasted notes whether something is so, and returns for how long it has been.
func (w *world) lasted(since *time.Duration, so bool) time.Duration {
	if !so {
		*since = 0
		return 0
	}
	if *since == 0 {
		*since = w.elapsed
	}
	return w.elapsed - *since
}

// noteStart counts a call as progress if it is of a healthy record, or tries something new.
func (w *watch) noteStart(r held) {
	switch {
	case r.nature == healthy:
		w.probed = nil
	case r.nature == unavailable && !slices.Contains(w.probed, r.record):
		w.probed = append(w.probed, r.record)
	case r.failed:
		return
	}
	w.dueSince, w.promptSince = 0, 0
}

// noteAnswer counts a success as progress if it ends a run under a full limit. That limit is doing its
// job: the service is busy with calls that it answers, and probes are only for when it answers none.
func (w *worker) noteAnswer() {
	handled, overran := false, w.cancelled
	for _, s := range w.Slots {
		handled = handled || s.Outcome == flow.Handled
		overran = overran || s.Failure != nil && errors.Is(s.Failure.Err, errTimeout)
	}
	if !handled || overran {
		return
	}
	if w.watch.slowest = max(w.watch.slowest, w.Worked); w.watch.throttled {
		w.watch.dueSince, w.watch.promptSince = 0, 0
	}
}

func (m *member) checkProgress() {
	due, patience := m.dueRecord(), watchEvery
	if m.Batch != nil {
		patience += m.Batch.Wait + watchEvery
	}
	// A limit that has room for a moment, as between two starts at a set rate, has still caused the wait so far.
	full := len(m.running) >= m.flow.Stats(m.now()).ConcurrencyLimit
	if m.watch.throttled = due.record != nil && (full || m.watch.throttled && m.watch.dueSince != 0); m.watch.throttled {
		// A lowered limit lets a probe through each second, with the record that has failed least. Where calls
		// that succeed are slow, it waits for four of those: sooner, it could not tell them from ones that hang.
		if patience += max(3*time.Second, 4*m.watch.slowest); due.record != nil && due.failed {
			patience += 30 * time.Second
		}
	}
	// A record that failed through no fault of its own backs off all the same, and so do probes.
	prompt := due.record != nil && !due.failed && !slices.ContainsFunc(m.flow.Problems(0, m.now()), isOutage)
	if m.lasted(&m.watch.promptSince, prompt) > patience || m.lasted(&m.watch.dueSince, due.record != nil) > patience+3*m.Failures.Backoff.Max {
		m.fail(errProgress, "%v has been due since %v with a worker free, and nothing healthy has started", due.record, m.watch.dueSince)
	}
}

func isOutage(p sluice.Problem) bool { return p.Kind == sluice.ProblemDependency }

// held reports whether there is a reason for no record to start.
func (m *member) held() bool {
	return len(m.running) >= m.Concurrency || m.ongoing[pause]+m.ongoing[markedOutage]+m.ongoing[storeOutage] > 0 ||
		!m.now().Before(m.flow.Gate.Proven()) || m.Limits != nil && m.committer.busy
}

// heads yields the record whose turn it is in each lane that no worker has.
func (m *member) heads() iter.Seq[held] {
	return func(yield func(held) bool) {
		taken := map[*lane]bool{}
		for _, w := range m.running {
			for _, s := range w.Slots {
				if r := m.find(s.Record); m.Batch != nil || r.lane.caller != nil {
					taken[r.lane] = true
				}
			}
		}
		for r := range m.unsettled() {
			if !r.passed && !taken[r.lane] {
				if taken[r.lane] = true; !yield(r) {
					return
				}
			}
		}
	}
}

// dueRecord is a healthy record that nothing keeps from starting, if possible one that has not failed.
func (m *member) dueRecord() (due held) {
	if m.held() {
		return due
	}
	needed, scattered := map[*assignment]int{}, map[*assignment]bool{}
	for r := range m.unsettled() {
		if r.offset < r.in.admitted { // a chunk may keep a finished record for each unfinished one
			needed[r.in] += r.bytes + 2*m.ValueBytes + 2*recordBytes
		}
		if m.Limits != nil && (r.passed || r.skipped) && (m.MetadataLimit < track.MaxMetadata || m.longestMetadata > track.MaxMetadata/2) {
			scattered[r.in] = true
		}
	}
	// A run keeps its chunks whole, and single records may outgrow their partitions' shares.
	share := m.BufferBytes / 2 / m.Partitions
	roomy := len(m.running) == 0 && (m.Partitions == 1 || m.flow.Buffer.Free() > share)
	for r := range m.heads() {
		fits := r.offset < r.in.admitted || roomy && needed[r.in] < share/2
		givenUp := r.failed && (m.courier.writing || r.refusedCopy || m.ongoing[routerOutage] > 0)
		if r.nature == healthy && !r.skipped && fits && !givenUp && !r.in.leaving && !scattered[r.in] && (due.record == nil || due.failed) {
			due = r
		}
	}
	return due
}

// checkLoud wants each record that first failed a minute ago among the problems, unless all work is held.
// Each may be missing for a moment, as it is while its dead letter is being written.
func (m *member) checkLoud() {
	var problems []sluice.Problem
	silent := map[*state]time.Duration{}
	for r := range m.heads() {
		if r.since == 0 || m.elapsed-r.since < time.Minute-5*time.Second || r.skipped || m.ongoing[pause] > 0 || len(m.running) >= m.Concurrency {
			continue
		}
		if problems == nil {
			problems = m.flow.Problems(m.Partitions*m.Records, m.now())
		}
		if !slices.ContainsFunc(problems, func(p sluice.Problem) bool { return p.Position == r.position() || isOutage(p) }) {
			if silent[r.state] = cmp.Or(m.watch.silentSince[r.state], m.elapsed); m.elapsed-silent[r.state] >= 5*time.Second {
				m.fail(errLoud, "%v has not moved for a minute, and is not among the problems", r.record)
			}
		}
	}
	m.watch.silentSince = silent
}

func (m *member) checkBudget() {
	bytes, histories := 0, 0
	for r := range m.unsettled() {
		if r.offset < r.in.admitted {
			if histories++; !r.skipped {
				bytes += r.bytes
			}
		}
	}
	used := m.BufferBytes - m.flow.Buffer.Free()
	if most := m.BufferBytes + m.BufferBytes/4 + histories*historyBytes; used < bytes || used > most {
		m.fail(errBounded, "the buffer counts %d bytes, and holds records of %d", used, bytes)
	}
}

func (m *member) checkEnd() {
	if stats := m.flow.Stats(m.now()); stats.BufferedBytes != 0 {
		m.fail(errBounded, "%d bytes are left in the buffer", stats.BufferedBytes)
	}
	if m.unresolved != 0 {
		m.fail(errOnce, "%d outputs were neither committed nor discarded", m.unresolved)
	}
	for _, log := range m.logs {
		if m.BriefOutage && log.letters > 1 {
			m.fail(errVerdict, "a brief outage made %d dead letters of %v", log.letters, log.Partition)
		}
	}
}

package flow

import "time"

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

	// mostAhead limits the runs that wait for the store, as a multiple of those in handlers.
	mostAhead = 6
	// aheadTime is about how long a run is out of a handler for other reasons: to gather in a convoy, and be decoded.
	aheadTime = 3 * time.Millisecond
)

// pacer learns how many records to put in a run, and how many runs to have under way.
type pacer struct {
	cfg  *Config
	time time.Duration // that a run should take
	most int           // records in a run

	asked  time.Duration // the last [Run.Time]
	cost   time.Duration // to decode and handle one record, on average
	window int           // if not zero, a limit set after a run was cut short and its rest wasted
	held   int           // the sizes of the runs under way

	working, waiting time.Duration // of a run, on average: in its handler, and for the store
	ahead            float64       // runs that wait for the store, for each in a handler
}

func newPacer(cfg *Config) *pacer {
	p := &pacer{cfg: cfg, time: runTime, most: cachedRecords, cost: runTime}
	if cfg.Dedup {
		p.time, p.most = markedRunTime, runRecords
	}
	if cfg.Limits != nil {
		p.time = min(p.time, cfg.Limits.Time)
	}
	return p
}

// mostRuns is more than the calls at once by as many runs as wait for the store at any
// time. Those are claiming ahead or marking behind, so no handler has to wait for either.
func (p *pacer) mostRuns(calls int) int { return calls + int(float64(calls)*p.ahead) }

// quota is how much a run may hold.
type quota struct {
	records, bytes int
	spread         int // it takes no further lane once it has this many records
}

// quota is for a run that takes one of so many free places.
func (p *pacer) quota(free int) quota {
	if b := p.cfg.Batch; b != nil {
		return quota{records: b.Size, spread: b.Size, bytes: b.Bytes}
	}
	// A call that hangs keeps its whole run decoded, so runs share a quarter of the budget.
	room := max(p.cfg.BufferBytes/4-p.held, 0) / 4
	q := quota{records: min(p.records(max(p.time, p.asked)), p.most, max(room/slotCost, 1)), spread: p.records(spreadTime), bytes: min(runBytes, room)}
	if free <= 1 {
		q.spread = q.records
	}
	return q
}

func (p *pacer) records(within time.Duration) int {
	n := max(int(within/max(p.cost, 1)), 1)
	if p.window > 0 {
		return min(n, p.window)
	}
	return n
}

// observe takes in a run that has ended, of which some records were reached.
func (p *pacer) observe(r *Run, reached int) {
	const smallestWindow = 16
	p.held -= r.size
	p.asked = r.Time
	if reached < len(r.Slots) {
		p.window = max(reached, smallestWindow)
	} else if p.window *= 2; p.window >= runRecords {
		p.window = 0
	}
	if reached == 0 {
		return
	}
	p.cost += (r.Worked/time.Duration(reached) - p.cost) / 2
	if p.cfg.Dedup && p.cfg.Rate == 0 { // runs that queued for a handler would break the rate
		const memory = 64 // runs
		p.working += (r.Worked - p.working) / memory
		p.waiting += (r.Waited - p.waiting) / memory
		// Fast handlers need none: their runs are large, and a core, not Concurrency, limits them.
		p.ahead = min(float64(p.waiting*5/4+aheadTime)/float64(max(p.working, 1)), mostAhead)
		if p.cost < spreadTime/4 {
			p.ahead = 0
		}
	}
}

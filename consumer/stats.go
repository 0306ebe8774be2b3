package consumer

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

// Stats is a snapshot of a Consumer.
type Stats struct {
	Counts
	// BusyWorkers is the part of [Config.Concurrency] that is in use.
	BusyWorkers int
	// BufferedBytes is the part of [Config.BufferBytes] that is in use.
	BufferedBytes int
	// Partitions are those assigned to this member, in order.
	Partitions []PartitionStats
}

// Counts are totals since the Consumer was made.
type Counts struct {
	Handled    int64
	Duplicates int64
	Filtered   int64
	// Failed counts attempts, so one record can add several.
	Failed int64
	// Rescheduled counts records written to a retry topic.
	Rescheduled int64
	// DeadLettered includes skipped records if there is a Router.
	DeadLettered int64
	Skipped      int64
}

// PartitionStats describes one assigned partition.
type PartitionStats struct {
	Topic     string
	Partition int32
	// Committed is the group's offset, or -1 if it has none.
	Committed int64
	// Lag is the number of offsets from the oldest unfinished record to the end
	// of the partition, as it was within the last few seconds.
	Lag int64
	// Oldest is nil if every fetched record is finished.
	Oldest *Unfinished
}

// Unfinished is the record that holds back a partition's commit.
type Unfinished struct {
	Offset int64
	// Age is the time since it was fetched.
	Age time.Duration
	// Attempts is how many have failed here, and LastError the text of the last error.
	Attempts  int
	LastError string
	WaitsFor  Wait
}

// Wait is what an unfinished record waits for.
type Wait string

// What a record can wait for.
const (
	WaitHandler    Wait = "handler"    // it is being decoded, handled or marked done
	WaitWorker     Wait = "worker"     // its turn, the rate limit, or a batch to fill
	WaitBackoff    Wait = "backoff"    // its next attempt
	WaitClaim      Wait = "claim"      // another worker that holds its id
	WaitDue        Wait = "due"        // the delay of its retry topic
	WaitRouter     Wait = "router"     // a retry or dead-letter topic to take it
	WaitDependency Wait = "dependency" // Kafka, the dedup store, or whatever was reported unavailable
	WaitResume     Wait = "resume"     // [Consumer.Resume]
	WaitOperator   Wait = "operator"   // a fix or a skip: it has no attempts left, and there is no Router
)

// Stats returns the counts and the state of each partition. It makes no request.
func (c *Consumer) Stats() Stats {
	e := c.engine
	e.mu.Lock()
	defer e.unlock()
	stats := Stats{Counts: e.counts, BufferedBytes: e.budget.used}
	inHand := map[sluice.Position]bool{}
	for _, r := range e.pool.runs {
		if r.active {
			stats.BusyWorkers++
			for _, seg := range r.segments {
				if next := seg.start + seg.passed; seg.lane != nil && next < seg.end {
					inHand[r.slots[next].position()] = true
				}
			}
		}
	}
	for _, p := range e.partitions {
		s := PartitionStats{Topic: p.topic, Partition: p.number, Committed: p.committed.Offset}
		if next := p.tracker.Commit().Offset; next >= 0 {
			s.Lag = max(p.end-next, 0)
		}
		if block, i := p.tracker.Oldest(); block != nil {
			oldest := record{block.Data, i}
			s.Oldest = e.describe(oldest, inHand[oldest.position()])
		}
		stats.Partitions = append(stats.Partitions, s)
	}
	slices.SortFunc(stats.Partitions, func(a, b PartitionStats) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return stats
}

// describe says what holds a record up. Locked.
func (e *engine) describe(r record, inHand bool) *Unfinished {
	u := &Unfinished{Offset: r.offset(), Age: time.Since(r.chunk.fetched), WaitsFor: WaitWorker}
	if t := r.chunk.partition.troubles[r.seq()]; t != nil {
		u.Attempts, u.WaitsFor = t.attempts, cmp.Or(t.wait, WaitWorker)
		if t.err != nil {
			u.LastError = t.err.Error()
		}
	}
	switch {
	case u.WaitsFor == WaitRouter:
	case e.storeRetries > 0:
		u.WaitsFor = WaitDependency
	case inHand:
		u.WaitsFor = WaitHandler
	case e.paused:
		u.WaitsFor = WaitResume
	case e.outage.Cause() != nil || time.Now().After(e.memberUntil.get()):
		u.WaitsFor = WaitDependency
	}
	return u
}

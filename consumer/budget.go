package consumer

// budget shares the buffer among the partitions. Half of it is split evenly, so
// that stuck partitions cannot starve another unless single records outgrow their
// shares. The other half is a pool, of which a partition may take as much as it
// leaves free.
type budget struct {
	limit  int
	share  int // each partition's part of the first half
	used   int
	pooled int // what partitions hold beyond their shares
	full   map[*partition]bool
}

func (b *budget) excess(p *partition) int { return max(p.bytes-b.share, 0) }

func (b *budget) poolFree() int { return max(b.limit/2-b.pooled, 0) }

// allowance is how much a partition may hold before its fetching is paused.
func (b *budget) allowance() int { return b.share + b.poolFree() }

// room is how much more a partition may hold, whatever was fetched for it. The
// last record may overshoot it, and so the limit.
func (b *budget) room(p *partition) int {
	return min(max(b.share-p.bytes, 0)+b.poolFree(), b.limit-b.used)
}

// charge adds to what a partition holds, or takes away.
func (b *budget) charge(p *partition, bytes int) {
	b.pooled -= b.excess(p)
	p.bytes += bytes
	b.used += bytes
	b.pooled += b.excess(p)
}

// divide shares the buffer anew after the assignment has changed.
func (b *budget) divide(partitions map[topicPartition]*partition) {
	b.share, b.used, b.pooled = b.limit/2/max(len(partitions), 1), 0, 0
	for _, p := range partitions {
		b.used += p.bytes
		b.pooled += b.excess(p)
	}
}

// pauseFetching stops fetching a partition, which also discards what the client
// has buffered for it. Locked.
func (e *engine) pauseFetching(p *partition) {
	if !e.budget.full[p] {
		e.budget.full[p] = true
		e.client.PauseFetchPartitions(map[string][]int32{p.topic: {p.number}})
	}
}

// released follows a release of memory. It resumes the partitions that are down to
// half their allowance, and those that are gone, since a pause would outlive the
// assignment. Locked.
func (e *engine) released() {
	e.roomFreed.send()
	if e.budget.used == 0 {
		e.endOutage() // no record is left to probe with
	}
	for p := range e.budget.full {
		if p.dropped || p.bytes <= e.budget.allowance()/2 && e.budget.room(p) > 0 {
			delete(e.budget.full, p)
			e.client.ResumeFetchPartitions(map[string][]int32{p.topic: {p.number}})
		}
	}
}

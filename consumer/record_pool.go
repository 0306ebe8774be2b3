package consumer

import (
	"context"
	"sync"
	"weak"

	"github.com/twmb/franz-go/pkg/kgo"
)

// recordPool lends the structs that batches are parsed into. For small records they
// are most of what a fetch allocates, and most of what the garbage collector scans.
// Batches of any size are therefore packed into a few slabs, each of which is used
// again once all its batches have come back.
//
// The client never gives back a fetch that it discards, whose bytes then live as long
// as their slab. So the pool does not keep alive a slab with batches out, and a slab
// takes no more of them after a poll, which is when fetches are discarded.
type recordPool struct {
	fetchBytes int // the most that free slabs may take

	mu   sync.Mutex
	open weak.Pointer[slab] // the one being filled
	free []*slab
}

type slab struct {
	context.Context // nil; it lets a record point to its slab

	self    weak.Pointer[slab]
	records []kgo.Record
	used    int // records lent since it was last empty
	batches int // still out
}

// slabRecords is the size to which slabs grow, unless one batch has more.
const slabRecords = 32 << 10

// GetRecords implements kgo.PoolRecords. One more record, past the slice's length, names the slab.
func (p *recordPool) GetRecords(n int) []kgo.Record {
	if n == 0 {
		return nil // a batch that compaction has emptied is never given back
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.open.Value()
	switch {
	case s == nil:
		s = p.reopen(n+1, 0)
	case s.used+n+1 > len(s.records):
		s = p.reopen(n+1, s.used)
	}
	records := s.records[s.used:][:n+1]
	records[n].Context = s
	s.used, s.batches = s.used+n+1, s.batches+1
	return records[: n : n+1]
}

// reopen opens an empty slab of at least n records, after one of which some were used.
func (p *recordPool) reopen(n, used int) (s *slab) {
	for last := len(p.free) - 1; last >= 0 && (s == nil || len(s.records) < n); last-- {
		s, p.free[last], p.free = p.free[last], nil, p.free[:last]
	}
	if s == nil || len(s.records) < n {
		s = &slab{records: make([]kgo.Record, max(min(2*(used+n), slabRecords), n))}
		s.self = weak.Make(s)
	}
	p.open = s.self
	return s
}

// PutRecords implements kgo.PoolRecords.
func (p *recordPool) PutRecords(records []kgo.Record) {
	s, ok := records[:cap(records)][cap(records)-1].Context.(*slab)
	if !ok {
		return
	}
	for i := 0; i < len(records) && records[i].Context != nil; i++ {
		records[i] = kgo.Record{} // it lay before the offset that was asked for, so no one recycled it
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.batches--; s.batches > 0 {
		return
	}
	if p.open == s.self {
		p.open = weak.Pointer[slab]{}
	}
	spare := len(s.records)
	for _, other := range p.free {
		spare += len(other.records)
	}
	if spare*recordCost <= p.fetchBytes {
		s.used, p.free = 0, append(p.free, s)
	}
}

// seal has the next batch start another slab.
func (p *recordPool) seal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = weak.Pointer[slab]{}
}

func (p *recordPool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open, p.free = weak.Pointer[slab]{}, nil
}

package engine

import (
	"sync"
	"time"
)

// sharing learns how many records a transaction should have. A rollback wastes
// the work of all of them, so each kind of rollback has a ceiling that it halves.
// The longer a transaction takes to begin and commit, the more calls should share it.
type sharing struct {
	most float64

	mu sync.Mutex
	// A conflict costs a wait for a lock, so its ceiling recovers with time.
	conflicts float64
	nextStep  time.Time
	rest      time.Duration // before it leaves 1, which grows while even the smallest groups conflict
	// A failure costs only the group's work, so its ceiling recovers with each commit.
	failures float64
	overhead time.Duration // what a transaction takes beside its calls, on average
}

const (
	calmTime    = 250 * time.Millisecond // between two steps up after a conflict
	longestRest = 30 * time.Second
	smallGroup  = 8
	// longestCalls leaves the last call of a transaction most of [slowCall].
	longestCalls = 80 * time.Millisecond
)

func newSharing(most int) *sharing {
	return &sharing{most: float64(most), conflicts: float64(most), failures: float64(most)}
}

func (s *sharing) limit() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int(min(s.conflicts, s.failures))
}

// callTime is how long a transaction's calls should take, for its overhead to be a third of the whole.
func (s *sharing) callTime() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return 2 * s.overhead
}

func (s *sharing) committed(overhead time.Duration, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	const memory = 4 // transactions
	s.overhead = min(s.overhead+(overhead-s.overhead)/memory, longestCalls/2)
	s.failures = min(s.failures*1.1, s.most)
	if now.Before(s.nextStep) {
		return
	}
	s.conflicts, s.nextStep = min(s.conflicts*1.25, s.most), now.Add(calmTime)
	if s.conflicts > smallGroup {
		s.rest = 0
	}
}

// conflicted reports whether it has lowered the ceiling.
func (s *sharing) conflicted(records int, now time.Time) (lowered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conflicts < 2 {
		return false // the group began before the last cut
	}
	lowered = float64(records/2) < s.conflicts
	s.conflicts, s.nextStep = min(s.conflicts, float64(records/2)), now.Add(calmTime)
	if s.conflicts < 2 {
		s.rest = min(max(4*s.rest, time.Second), longestRest)
		s.nextStep = now.Add(s.rest)
	}
	return lowered
}

func (s *sharing) failed(records int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = min(s.failures, max(float64(records)/2, 1))
}

package backoff

import "time"

// Streak counts the records that ran out of attempts since the last success. A
// long one looks like an outage, which must not empty a topic into dead letters.
type Streak struct {
	length int
	next   time.Time // once it is long, when one more may be given up on
	ended  time.Time // when the last long one did
}

const longStreak = 10

// Allows reports whether a record may be given up on for an attempt that began
// then. In a long streak, one may in each pause.
func (s *Streak) Allows(began, now time.Time, pause time.Duration) bool {
	if s.length >= longStreak && now.Before(s.next) || began.Before(s.ended) {
		return false
	}
	s.length, s.next = s.length+1, now.Add(pause)
	return true
}

// End notes a success.
func (s *Streak) End() {
	if s.length >= longStreak {
		s.ended = time.Now()
	}
	s.length = 0
}

package backoff

import "time"

// Verdict is what becomes of a record whose attempt has failed. Its text names
// the event in logs.
type Verdict string

// The verdicts. All but GiveUp try the record again.
const (
	Retry  Verdict = "record_failed"
	Block  Verdict = "lane_blocked"   // it has no attempt left, and nowhere to go
	Slow   Verdict = "routing_slowed" // too many in a row have been given up on
	GiveUp Verdict = ""
)

// Failure is an attempt that has failed.
type Failure struct {
	Began, Ended      time.Time
	Attempts, Allowed int
	Permanent         bool
	Routable          bool // there is a place for a record that is given up on
}

// Decide gives the verdict on a failure, and when to try again.
func (p Policy) Decide(f Failure, streak *Streak) (Verdict, time.Time) {
	switch {
	case !f.Permanent && f.Attempts < f.Allowed:
		return Retry, f.Ended.Add(p.Delay(f.Attempts))
	case !f.Routable:
		return Block, f.Ended.Add(p.Longest())
	case !f.Permanent && !streak.Allows(f.Began, f.Ended, p.Max):
		return Slow, f.Ended.Add(p.Longest())
	}
	return GiveUp, time.Time{}
}

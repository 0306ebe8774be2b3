package backoff

import "time"

// Outage holds all work while something that it needs is down, and lets one
// probe through at a time. It does no I/O and no locking.
type Outage struct {
	Policy Policy

	cause    error // nil when there is no outage
	failures int
	probeAt  time.Time
}

// Cause is why work is held, or nil if it is not.
func (o *Outage) Cause() error { return o.cause }

// ProbeAt is when the next probe may start. It is meaningful only during an outage.
func (o *Outage) ProbeAt() time.Time { return o.probeAt }

// Probe notes that a probe has started. Should it hang or end without an
// answer, another is due after the longest delay.
func (o *Outage) Probe(now time.Time) { o.probeAt = now.Add(o.Policy.Max) }

// ProbeAgain notes that a probe ended without reaching the dependency.
func (o *Outage) ProbeAgain() { o.probeAt = time.Time{} }

// Fail notes that work found the dependency down, and reports whether that began
// an outage. Work that was already running when it began does not prolong it.
func (o *Outage) Fail(now time.Time, cause error, probe bool) (began bool) {
	began = o.cause == nil
	o.cause = cause
	if began || probe {
		o.failures++
		o.probeAt = now.Add(o.Policy.Delay(o.failures))
	}
	return began
}

// End notes that a probe got through, and reports whether that ended an outage.
func (o *Outage) End() (ended bool) {
	ended = o.cause != nil
	o.cause, o.failures = nil, 0
	return ended
}

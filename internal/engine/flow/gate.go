package flow

import (
	"log/slog"
	"math"
	"time"

	"github.com/sluice/sluice"
)

// Gate holds the reasons, outside the records themselves, for which none starts.
type Gate struct {
	effects *Effects

	paused     bool
	storeCalls int            // that are being retried
	store      sluice.Problem // theirs
	proven     time.Time      // before this, the group surely has not given our partitions away
	rate       rateLimit
}

// Pause stops records from starting, or lets them again.
func (g *Gate) Pause(paused bool) {
	g.paused = paused
	g.effects.Cut = g.effects.Cut || paused
}

// StoreFailed notes that a call of the dedup store is being retried.
func (g *Gate) StoreFailed(err error, now time.Time) {
	if g.storeCalls == 0 {
		g.store.Since = now
		g.effects.log(slog.LevelError, "dedup_store_unavailable", cause(err))
	}
	g.storeCalls++
	g.store.Kind, g.store.Cause, g.effects.Cut = sluice.ProblemStore, err, true
}

// StoreAnswered notes that such a call is over, or has been given up with an error.
func (g *Gate) StoreAnswered(err error) {
	g.storeCalls--
	if g.storeCalls == 0 && err == nil {
		g.effects.info("dedup_store_recovered")
	}
}

// Prove notes that the group will count this member in until some time.
func (g *Gate) Prove(until time.Time) {
	if until.After(g.proven) {
		g.proven = until
		g.effects.wake(until)
	}
}

// Disprove notes that the group may have dropped this member.
func (g *Gate) Disprove() { g.proven = time.Time{} }

// Expel notes that it has. Calls that are running are cancelled.
func (g *Gate) Expel() { g.proven, g.effects.Cancel = time.Time{}, true }

// Proven is the time until which the partitions are surely this member's.
func (g *Gate) Proven() time.Time { return g.proven }

func (g *Gate) open(now time.Time) bool {
	if g.paused || g.storeCalls > 0 {
		return false
	}
	if !now.Before(g.proven) {
		// After a long pause or a lost connection, the partitions may be someone
		// else's. An accepted commit shows that they are not.
		g.effects.Commit = true
		return false
	}
	return true
}

func (g *Gate) check(now time.Time) {
	if now.Before(g.proven) {
		g.effects.wake(g.proven)
	} else {
		g.effects.Cancel = true
	}
}

// rateLimit spaces out the starts of records.
type rateLimit struct {
	perSecond float64 // zero for no limit
	next      time.Time
}

// rateSlack is how much unused rate is kept, to make up for a late alarm.
const rateSlack = 10 * time.Millisecond

// set changes the rate. What was spent ahead is paid off at the new one, unless that takes longer.
func (l *rateLimit) set(perSecond float64, now time.Time) {
	switch owed := l.next.Sub(now); {
	case perSecond == 0:
		l.next = time.Time{}
	case owed > 0 && perSecond > l.perSecond:
		l.next = now.Add(time.Duration(float64(owed) * l.perSecond / perSecond))
	}
	l.perSecond = perSecond
}

// burst is the most records that may start together.
func (l *rateLimit) burst(batch bool) int {
	if l.perSecond == 0 {
		return math.MaxInt
	}
	span := rateSlack
	if batch {
		span = time.Second
	}
	return int(min(max(l.perSecond*span.Seconds(), 1), math.MaxInt32))
}

func (l *rateLimit) spend(records int, now time.Time) {
	if l.perSecond == 0 {
		return
	}
	if earliest := now.Add(-rateSlack); l.next.Before(earliest) {
		l.next = earliest
	}
	l.next = l.next.Add(time.Duration(float64(records) / l.perSecond * float64(time.Second)))
}

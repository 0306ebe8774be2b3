package flow

import (
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/logs"
	"github.com/sluice/sluice/internal/track"
)

// These are what fetching finds out about a partition's log.

// SetEnd notes the offset after the last that can be read.
func (p *Partition) SetEnd(end int64) { p.end = end }

// SetFetchError notes why the partition cannot be read, or that it can again.
func (p *Partition) SetFetchError(err error, now time.Time, effects *Effects) {
	if err != nil && p.fetchErr == nil {
		p.failingAt = now
		effects.log(slog.LevelError, "fetch_failed", logs.At(p.At(p.tracker.Next().Offset)), cause(err))
	}
	p.fetchErr = err
}

// Shared is the last point that what was read can have in common with a log that was cut.
func (p *Partition) Shared(cut track.Point) track.Point { return p.tracker.Shared(cut) }

// StillRestored is the part of Restored that lies ahead, and has not been lost.
func (p *Partition) StillRestored() track.Restored { return p.tracker.Restored() }

// Jump notes that the next record is not the one after the last, because the log no
// longer has that. Records that are already in lanes are still handled.
func (p *Partition) Jump(to track.Point, effects *Effects) {
	switch next := p.tracker.Next().Offset; {
	case next < 0 || to.Offset == next || p.dropped:
		return
	case to.Offset > next:
		effects.log(slog.LevelError, "records_expired_unread", logs.At(p.At(next)), slog.Int64("resumed_at", to.Offset))
		p.tracker.Add(track.Range{From: next, To: to.Offset}, to.Epoch, nil, nil)
	default:
		effects.log(slog.LevelError, "log_truncated", logs.At(p.At(to.Offset)), slog.Int64("had_read_to", next))
		p.tracker.Truncate(to)
		clear(p.skips) // they are of the lost records
	}
	p.moved, effects.Commit = true, true
}

// SetObsolete notes that the partition's topic was deleted. A commit would be taken for the next of that name.
func (p *Partition) SetObsolete() { p.obsolete = true }

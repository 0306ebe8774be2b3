package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/group"
	"github.com/sluice/sluice/internal/engine/status"
	"github.com/sluice/sluice/internal/engine/work"
)

// committer takes the flow's progress to the ledger, one commit at a time.
type committer struct {
	pool     *work.Pool
	board    *status.Board
	ledger   Ledger
	member   *group.Member
	interval time.Duration

	turn    chan struct{} // holds a token from a commit's snapshot to its answer
	failure atomic.Pointer[error]

	// The commit in flight, touched only within the pool's Do.
	current *flow.Commit
	abort   context.CancelFunc
}

func newCommitter(e *Engine, m *group.Member) *committer {
	return &committer{pool: e.pool, board: e.board, ledger: e.ledger, member: m, interval: e.settings.CommitInterval, turn: make(chan struct{}, 1)}
}

var commitPause = backoff.Policy{Min: 20 * time.Millisecond, Max: time.Second}

// run commits until ctx ends, or returns the error after which the member cannot.
func (c *committer) run(ctx context.Context) error {
	c.board.Set(sluice.ProblemCommits, nil)
	for failures := 0; ; {
		select {
		case <-time.After(min(c.interval, c.member.Span()/4)): // commits also prove membership
		case <-c.pool.Commit:
		case <-ctx.Done():
			return nil
		}
		err := c.commit(ctx)
		switch {
		case c.broken() != nil:
			return c.broken()
		case err == nil:
			failures = 0
			c.board.Report(sluice.ProblemCommits, nil)
			continue
		case errors.Is(err, context.Canceled) || errors.Is(err, errUnproven) || group.Rebalancing(err):
			failures = min(failures+1, 2)
		default:
			failures++
			c.board.Report(sluice.ProblemCommits, err)
		}
		_ = backoff.Sleep(ctx, commitPause.Delay(failures)) // the next turn sees ctx end
		c.pool.Commit.Send()
	}
}

// broken is the error after which the member can commit nothing, or nil.
func (c *committer) broken() error { return *cmp.Or(c.failure.Load(), new(error)) }

var errUnproven = errors.New("the commit was accepted, but no heartbeat has been lately")

// commit writes the progress of every partition that has made some.
func (c *committer) commit(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := c.broken(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var commit *flow.Commit
	var prove func() time.Time
	most := c.ledger.MostInputs()
	c.pool.Do(func(f *flow.Flow, now time.Time) {
		prove = c.member.Proof(now)
		commit = f.Commits.Prepare(most, f.Gate.Proven().Sub(now) < c.member.Span()*2/3, now)
		c.current, c.abort = commit, cancel
	})
	if commit == nil {
		return nil
	}

	errs, err := c.ledger.Commit(ctx, c.member, commit)
	if errors.As(err, new(Rejoin)) || errors.As(err, new(Fatal)) {
		c.failure.Store(&err)
	}
	var result error
	proof := prove()
	c.pool.Do(func(f *flow.Flow, now time.Time) {
		c.current = nil
		if result = conclude(f, commit, errs, err, now); slices.Contains(errs, nil) {
			f.Gate.Prove(proof)
		} else if group.Dropped(result) { // the client says so only once a handover is over
			c.member.ForgetJoin()
			f.Gate.Expel()
		}
	})
	if result == nil && err == nil && time.Now().After(proof) {
		return errUnproven
	}
	return result
}

// conclude tells the flow how a commit went, and returns the error that stands in the way of the next.
func conclude(f *flow.Flow, commit *flow.Commit, errs []error, err error, now time.Time) error {
	if err != nil {
		f.Commits.Done(commit, slices.Repeat([]error{err}, len(commit.Offsets)), now)
		if refusal, refused := errors.AsType[Refusal](err); refused {
			f.Commits.Refuse(refusal.Input, refusal.Err, now)
			return nil
		} else if errors.Is(err, ErrAgain) {
			return nil
		}
		return err
	}
	f.Commits.Done(commit, errs, now)
	for i, offset := range commit.Offsets {
		if errors.Is(errs[i], kerr.OffsetMetadataTooLarge) {
			f.Commits.ShortenMetadata(offset)
		}
		if errs[i] != nil && (err == nil || errors.Is(err, ErrAgain)) {
			err = fmt.Errorf("committing %s: %w", offset.Partition.At(offset.Offset), errs[i])
		}
	}
	return err
}

// finish commits until the partitions have no progress left, ctx ends, or the group has dropped the member.
func (c *committer) finish(ctx context.Context, parts []*flow.Partition) (err error) {
	for {
		var behind []sluice.Position
		c.pool.Do(func(f *flow.Flow, _ time.Time) { behind = f.Commits.Behind(parts) })
		switch {
		case len(behind) == 0:
			return nil
		case ctx.Err() != nil || c.broken() != nil || group.Dropped(err):
			return fmt.Errorf("the last commit failed, so records will come again from %s: %w", work.List(behind), cmp.Or(c.broken(), err, ctx.Err()))
		}
		if err = c.commit(ctx); err != nil {
			_ = backoff.Sleep(ctx, commitPause.Min) // the loop sees ctx end
		}
	}
}

// drop has the flow forget partitions. When it returns, no commit of theirs is in
// flight, so none can be sent under a later generation.
func (c *committer) drop(parts []*flow.Partition) {
	const patience = 200 * time.Millisecond
	ours := func(p *flow.Partition) bool { return slices.Contains(parts, p) }
	c.pool.Do(func(f *flow.Flow, _ time.Time) { f.Drop(parts) })
	for began, inFlight := time.Now(), true; ; time.Sleep(2 * time.Millisecond) {
		c.pool.Do(func(_ *flow.Flow, now time.Time) {
			if inFlight = c.current != nil && c.current.Covers(ours); inFlight && now.Sub(began) > patience {
				c.abort()
			}
		})
		if !inFlight {
			return
		}
	}
}

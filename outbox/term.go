package outbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/database"
)

// term is one unbroken spell of leading. Any failure ends it, and the next
// starts afresh from the tables, so nothing that it remembers can go stale.
type term struct {
	relay  *Relay
	store  *store
	log    *slog.Logger
	sender *sender

	reader  reader
	floor   floor
	holds   holds
	retryAt time.Time // when the holds are next looked at

	removal errgroup.Group // of the last batch, which may overlap the next one's read and send
	monitor monitor
}

// run leads until something fails, or until stop ends and the batch under way is finished.
func (t *term) run(stop context.Context) error {
	defer t.sender.close()
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return t.keep(ctx) })
	group.Go(func() error { return t.monitor.run(ctx, t.relay) })
	if t.store.postgres {
		group.Go(func() error { return t.sweep(ctx) })
	}
	group.Go(func() error {
		const grace = 5 * time.Second
		select {
		case <-stop.Done():
			t.relay.board.Enter(sluice.Stopping, nil)
			_ = backoff.Sleep(ctx, grace)
			cancel()
		case <-ctx.Done():
		}
		return nil
	})
	group.Go(func() error { return t.pump(ctx, stop) })
	return group.Wait()
}

// keep renews the lease. It returns only the errors that end the term.
func (t *term) keep(ctx context.Context) error {
	for backoff.Sleep(ctx, t.store.lease/4) == nil {
		if err := t.store.renew(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// sweep keeps the staging table small. An old snapshot makes that slow, and then it sweeps less often.
// No failure of it ends the term, since the rows of the main table can still be published.
func (t *term) sweep(ctx context.Context) error {
	staging := t.store.staging()
	for pause := time.Second; backoff.Sleep(ctx, pause) == nil; {
		began := time.Now()
		switch err := staging.sweep(ctx, t.store); {
		case err == nil:
			t.monitor.broken.Store(nil)
		case errors.Is(err, ErrSchema):
			t.monitor.broken.CompareAndSwap(nil, &sluice.Problem{Kind: sluice.ProblemStuck, Cause: err, Since: began})
		case ctx.Err() == nil:
			t.log.Warn("pruning_failed", "table", staging.table.String(), "error", err)
		}
		pause = time.Second + min(20*time.Since(began), 30*time.Second)
	}
	return nil
}

// pump moves rows. It polls the less often the longer the table has been empty.
func (t *term) pump(ctx, stop context.Context) error {
	defer t.removal.Wait() //nolint:errcheck // rows that it leaves are sent again
	if err := t.sender.connect(ctx); err != nil {
		return err
	}
	t.relay.board.Start()
	const shortest = 2 * time.Millisecond
	timer := time.NewTimer(0)
	defer timer.Stop()
	for busyAt := time.Now(); stop.Err() == nil; {
		t.monitor.busySince.Store(new(time.Now()))
		moved, err := t.forward(ctx)
		if err != nil {
			return err
		}
		retried, err := t.retry(ctx)
		if err != nil {
			return err
		}
		t.monitor.busySince.Store(nil)
		t.relay.report(nil)
		if moved || retried {
			busyAt = time.Now()
			continue
		}
		timer.Reset(min(shortest+time.Since(busyAt)/8, t.relay.cfg.PollInterval))
		select {
		case <-timer.C:
		case <-t.relay.wake:
		case <-stop.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return stop.Err()
}

// forward takes one batch out of the main table, to Kafka or to the held table.
func (t *term) forward(ctx context.Context) (moved bool, err error) {
	var (
		rows []*row
		more bool
		held map[int64]bool
	)
	err = t.store.transact(ctx, func(ctx context.Context, tx database.Querier) (err error) {
		if err := t.floor.settle(ctx, t.store, tx); err != nil {
			return err
		}
		rows, more, err = t.reader.read(ctx, tx, "SELECT "+rowColumns+" FROM {main} WHERE position > $1 ORDER BY position LIMIT $2", t.floor.at)
		if err == nil {
			held, err = t.holds.among(ctx, tx, rows)
		}
		return err
	})
	if err == nil && len(rows) > 0 {
		err = t.send(ctx, rows, held)
	}
	if err := cmp.Or(err, t.removal.Wait()); err != nil {
		return false, err
	}
	passed := t.floor.raise(rows, more)
	floor, unsent := t.floor.at, slices.DeleteFunc(slices.Clone(rows), func(r *row) bool { return r.sent })
	t.removal.Go(func() error {
		err := t.remove(ctx, rows, unsent)
		if err == nil {
			t.monitor.cleared.Store(floor)
		}
		return err
	})
	// The next read need not wait if it starts above these rows, and they make no hold that it must know of.
	if !more || !passed || len(unsent) > 0 {
		err = t.removal.Wait()
	}
	return len(rows) > 0, err
}

func (t *term) send(ctx context.Context, rows []*row, held map[int64]bool) error {
	err := t.sender.send(ctx, rows, held)
	var sent int64
	for _, r := range rows {
		if r.sent {
			sent++
		}
	}
	t.relay.published.Add(sent)
	return err
}

// remove deletes exactly the rows that were read, and keeps those that were not sent in
// the held table. A former leader may not, even if Kafka has them all: its successor may
// have repeated the first row of a key, and must then repeat the rest.
func (t *term) remove(ctx context.Context, rows, unsent []*row) error {
	if len(rows) == 0 {
		return nil
	}
	return t.store.asLeader(ctx, func(ctx context.Context, tx database.Querier) error {
		_, err := tx.Exec(ctx, "DELETE FROM {main} WHERE position {in}", t.store.list(positions(rows)))
		if err != nil || len(unsent) == 0 {
			return err
		}
		return t.holds.add(ctx, tx, unsent)
	})
}

// retry sends what it can of the held lanes that are due. While Kafka goes on refusing
// them, it takes at most a quarter of the relay's time.
func (t *term) retry(ctx context.Context) (moved bool, err error) {
	began := time.Now()
	if !t.holds.some || began.Before(t.retryAt) {
		return false, nil
	}
	lanes, rows, err := t.holds.due(ctx)
	if err != nil || len(lanes) == 0 {
		t.retryAt = began.Add(100 * time.Millisecond)
		return false, err
	}
	if err := t.send(ctx, rows, map[int64]bool{}); err != nil {
		return false, err
	}
	if err := t.holds.settle(ctx, lanes, rows); err != nil {
		return false, err
	}
	moved = true
	for _, r := range rows {
		if moved = moved && r.sent; r.refusal != nil {
			t.log.Error("message_refused", "topic", r.Topic, "row", r.position, "error", r.refusal)
		}
	}
	if !moved {
		t.retryAt = time.Now().Add(3 * time.Since(began))
	}
	return moved, nil
}

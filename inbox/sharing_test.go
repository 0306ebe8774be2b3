package inbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/inbox"
	"github.com/sluice/sluice/internal/testing/testkit"
)

// ifOdd is a handler that does something more for the odd records.
func ifOdd(do func(context.Context, tx) error) handler {
	return func(ctx context.Context, tx tx, m *message) error {
		if isOdd(m) {
			return do(ctx, tx)
		}
		return nil
	}
}

func TestAShareOfOneGivesEachRecordItsOwnTransaction(t *testing.T) {
	run(t, eachDriver, func(r *rig) {
		r.sprinkle()
		assert.Equal(r, consumer.Counts{Handled: 100}, r.consume(r.configWith(nil, inbox.Config{Share: 1})))
		assert.Len(r, r.calls, 100)
	})
}

func TestAPanicCostsTheOthersNothing(t *testing.T) {
	run(t, eachDriver, func(r *rig) {
		r.onlyOddOnesFail(r.config(ifOdd(func(context.Context, tx) error { panic("boom") })), "panic: boom")
	})
}

func TestADeferredConstraintFailsOnlyTheRecordThatBreaksIt(t *testing.T) {
	run(t, everywhere, func(r *rig) {
		r.exec("CREATE TABLE parents (id integer PRIMARY KEY)")
		r.exec("CREATE TABLE children (parent integer REFERENCES parents DEFERRABLE INITIALLY DEFERRED)")
		r.onlyOddOnesFail(r.config(ifOdd(func(ctx context.Context, tx tx) error {
			assert.NoError(r, tx.exec(ctx, "INSERT INTO children VALUES (1)"))
			return nil
		})), "inbox: committing")
	})
}

func TestAHandlerThatSwallowsAnSQLErrorFailsAlone(t *testing.T) {
	run(t, everywhere[1:], func(r *rig) {
		r.onlyOddOnesFail(r.config(ifOdd(func(ctx context.Context, tx tx) error {
			assert.Error(r, tx.exec(ctx, "SELECT 1/0"))
			return nil
		})), "the handler returned nil, but a statement of its transaction had failed")
	})
}

func TestAHandlerThatLeavesRowsOpenFailsAlone(t *testing.T) {
	run(t, onPgx, func(r *rig) {
		r.onlyOddOnesFail(r.config(ifOdd(func(ctx context.Context, tx tx) error {
			_, err := tx.native.(pgx.Tx).Query(ctx, "SELECT 1")
			return err
		})), "left rows or batch results open")
	})
}

func TestAHandlerCanRecoverWithASavepoint(t *testing.T) {
	run(t, onPgx, func(r *rig) {
		r.sprinkle()
		all := r.all
		counts := r.consume(r.config(ifOdd(func(ctx context.Context, t tx) error {
			assert.Error(r, pgx.BeginFunc(ctx, t.native.(pgx.Tx), func(nested pgx.Tx) error { return tx{nested}.exec(ctx, "SELECT 1/0") }))
			return nil
		})))
		assert.Equal(r, consumer.Counts{Handled: int64(len(all))}, counts)
		assert.Equal(r, byKey(all), byKey(r.applied()))
	})
}

func TestAHandlerThatCommitsLosesNoOtherRecord(t *testing.T) {
	commits := map[string]func(context.Context, tx) error{
		"method": func(ctx context.Context, tx tx) error {
			if native, ok := tx.native.(pgx.Tx); ok {
				assert.ErrorContains(t, native.Commit(ctx), "must not commit")
				return nil
			}
			return tx.native.(*sql.Tx).Commit()
		},
		"statement": func(ctx context.Context, tx tx) error { return tx.exec(ctx, "SELECT 1; /* now */ commit") },
	}
	t.Parallel()
	for name, drivers := range map[string][]string{"method": eachDriver, "statement": onPgx} {
		t.Run(name, func(t *testing.T) {
			run(t, drivers, func(r *rig) {
				r.consumeShared(r.config(ifOdd(commits[name])))
				assert.Equal(r, byKey(r.all), byKey(r.applied()))
			})
		})
	}
}

func TestSetLocalDoesNotReachTheNextRecord(t *testing.T) {
	t.Parallel()
	for name, statement := range map[string]string{
		"SET":        "-- as the tenant\nSET LOCAL app.tenant = 'odd'",
		"set_config": "SELECT set_config('app.tenant', 'odd', true) FROM pg_database",
		"function":   "SELECT act_as('odd')",
	} {
		t.Run(name, func(t *testing.T) {
			run(t, onPostgres, func(r *rig) {
				r.exec("CREATE TABLE tenants (value text, tenant text)")
				r.exec("CREATE FUNCTION act_as(text) RETURNS text LANGUAGE sql AS $$SELECT set_config('app.tenant', $1, true)$$")
				consume := r.consumeShared
				if r.share != 0 { // by default, records share only where statements can be seen
					r.sprinkle()
					consume = r.consume
				}
				counts := consume(r.configWith(func(ctx context.Context, tx tx, m *message) error {
					if isOdd(m) {
						assert.NoError(r, tx.exec(ctx, statement))
					}
					return tx.exec(ctx, "INSERT INTO tenants VALUES ($1, current_setting('app.tenant', true))", m.Value)
				}, inbox.Config{}))
				assert.Equal(r, consumer.Counts{Handled: int64(len(r.all))}, counts)
				assert.ElementsMatch(r, r.odd, column(r, r.admin, "SELECT value FROM tenants WHERE tenant = 'odd'"))
			})
		})
	}
}

func TestAHandlerThatCallsAFunctionSharesIfShareIsSet(t *testing.T) {
	run(t, onPgx, func(r *rig) {
		r.consumeShared(r.configWith(func(ctx context.Context, tx tx, _ *message) error {
			return tx.exec(ctx, "SELECT now()")
		}, inbox.Config{Share: 100}))
		assert.Equal(r, byKey(r.all), byKey(r.applied()))
	})
}

func TestALoneRecordKeepsTheDatabasesOwnLockTimeout(t *testing.T) {
	run(t, onPgx, func(r *rig) {
		want := column(r, r.admin, "SHOW lock_timeout")[0]
		r.write("k0")
		assert.Equal(r, consumer.Counts{Handled: 1}, r.consume(r.config(func(ctx context.Context, tx tx, _ *message) error {
			var got string
			err := tx.native.(pgx.Tx).QueryRow(ctx, "SHOW lock_timeout").Scan(&got)
			assert.Equal(r, want, got)
			return err
		})))
	})
}

func TestGroupsThatDeadlockUseNoAttempt(t *testing.T) {
	run(t, onPostgres, func(r *rig) {
		r.exec("CREATE TABLE counters AS SELECT generate_series(0, 6) AS id, 0 AS n")
		var conflicts atomic.Int64
		// Each record locks one row, so only a transaction of several can deadlock.
		cfg := r.config(func(ctx context.Context, tx tx, m *message) error {
			_, number, _ := strings.Cut(m.Value, ":")
			n, _ := strconv.Atoi(number)
			err := tx.exec(ctx, "UPDATE counters SET n = n + 1 WHERE id = $1", n*n/3%7)
			if err != nil {
				conflicts.Add(1)
			}
			return err
		})
		cfg.Concurrency = 3
		c, _ := r.start(cfg)
		sent := 0
		for ; conflicts.Load() == 0; sent += 200 {
			r.write(series(sent+200, 50)[sent:]...)
			r.catchUp()
		}
		assert.Equal(r, consumer.Counts{Handled: int64(sent)}, c.Stats().Counts)
		assert.Equal(r, []string{strconv.Itoa(sent)}, column(r, r.admin, "SELECT sum(n) FROM counters"))
		assert.Equal(r, byKey(series(sent, 50)), byKey(r.applied()))
	})
}

func TestASerializationFailureUsesNoAttempt(t *testing.T) {
	run(t, onPostgres, func(r *rig) {
		r.exec("CREATE TABLE counter AS SELECT 0 AS n")
		calls := 0
		cfg := r.configWith(func(ctx context.Context, tx tx, m *message) error {
			if calls++; calls <= 4 {
				_, err := r.admin.ExecContext(ctx, "UPDATE counter SET n = n + 10") // after this transaction's snapshot
				assert.NoError(r, err)
			}
			assert.Equal(r, 1, m.Attempt)
			if err := tx.exec(ctx, "UPDATE counter SET n = n + 1"); err != nil {
				return fmt.Errorf("counting: %w", err)
			}
			return nil
		}, inbox.Config{Isolation: sql.LevelSerializable})
		r.write("k0")
		assert.Equal(r, consumer.Counts{Handled: 1}, r.consume(cfg))
		assert.GreaterOrEqual(r, calls, 5)
		assert.Equal(r, []string{"41"}, column(r, r.admin, "SELECT n FROM counter"))
	})
}

func TestAFrozenOwnerHoldsOnlyTheKeysOfItsOwnRecords(t *testing.T) {
	run(t, onPostgres, func(r *rig) {
		freeze := func(value string) *sql.Tx {
			frozen, err := openSQL(r.T, "pgx", r.url, 1).BeginTx(r.ctx, nil)
			require.NoError(r, err)
			_, err = frozen.Exec("INSERT INTO sluice_inbox VALUES ($1, $2, 'infinity')", r.group+"/"+r.topic, value)
			require.NoError(r, err)
			_, err = frozen.Exec("INSERT INTO applied (value) VALUES ($1)", value)
			require.NoError(r, err)
			return frozen
		}
		all := series(100, 10)
		commits, dies := freeze(all[50]), freeze(all[51])
		r.write(all...)
		c, _ := r.start(r.config(nil))
		testkit.Eventually(r, "all but two keys are done", func() bool { return c.Stats().Handled == 90 })
		require.NoError(r, commits.Commit())
		require.NoError(r, dies.Rollback())
		r.catchUp()
		assert.Equal(r, consumer.Counts{Handled: 99, Duplicates: 1}, c.Stats().Counts)
		assert.ElementsMatch(r, all, r.applied())
	})
}

// The only worker would wait for ever if the lock timeout were put back before the id is inserted.
func TestALoneRecordWaitsOnlyBrieflyForAnIDThatIsHeld(t *testing.T) {
	run(t, onPostgres, func(r *rig) {
		frozen, err := openSQL(r.T, "pgx", r.url, 1).BeginTx(r.ctx, nil)
		require.NoError(r, err)
		_, err = frozen.Exec("INSERT INTO sluice_inbox VALUES ($1, 'k0', 'infinity')", r.group+"/"+r.topic)
		require.NoError(r, err)
		r.write("k0", "k2")
		c, _ := r.start(r.configWith(nil, inbox.Config{Share: 1}))
		testkit.Eventually(r, "the other key is done", func() bool { return c.Stats().Handled == 1 })
		require.NoError(r, frozen.Commit())
		r.catchUp()
		assert.Equal(r, consumer.Counts{Handled: 1, Duplicates: 1}, c.Stats().Counts)
		assert.Equal(r, []string{"k2"}, r.applied())
	})
}

func TestAHandlerThatHangsHoldsOnlyItsOwnKey(t *testing.T) {
	run(t, onPostgres, func(r *rig) {
		release := make(chan struct{})
		all := series(200, 200)
		all[150] += " odd"
		r.write(all...)
		cfg := r.config(ifOdd(func(ctx context.Context, _ tx) error {
			select {
			case <-release:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}))
		cfg.Concurrency = 2
		c, _ := r.start(cfg)
		testkit.Eventually(r, "the other keys are done", func() bool { return c.Stats().Handled == 199 })
		close(release)
		r.catchUp()
		assert.Equal(r, consumer.Counts{Handled: 200}, c.Stats().Counts)
		assert.ElementsMatch(r, all, r.applied())
	})
}

func TestATransactionThatRunsOutOfTimeLeavesTheRestForTheNext(t *testing.T) {
	run(t, eachDriver, func(r *rig) {
		r.sprinkle()
		all := r.all
		counts := r.consume(r.config(ifOdd(func(context.Context, tx) error {
			time.Sleep(125 * time.Millisecond) // more than records may share, however slow their commits are
			return nil
		})))
		assert.Equal(r, consumer.Counts{Handled: int64(len(all))}, counts)
		assert.Equal(r, byKey(all), byKey(r.applied()))
		for _, values := range r.calls {
			assert.NotContains(r, strings.Join(values[:len(values)-1], ""), "odd", "a record followed a slow one")
		}
	})
}

func TestARetryAfterInASharedTransactionIsWaitedFor(t *testing.T) {
	run(t, everywhere[:1], func(r *rig) {
		const wait = 50 * time.Millisecond
		var refusedAt sync.Map
		counts := r.consumeShared(r.config(func(_ context.Context, _ tx, m *message) error {
			if !isOdd(m) {
				return nil
			}
			at, refused := refusedAt.LoadOrStore(m.Value, time.Now())
			if !refused {
				return sluice.RetryAfter(errBoom, wait)
			}
			assert.GreaterOrEqual(r, time.Since(at.(time.Time)), wait, "%s came again too soon", m.Value)
			return nil
		}))
		assert.Equal(r, consumer.Counts{Handled: int64(len(r.all))}, counts)
		assert.Equal(r, byKey(r.all), byKey(r.applied()))
	})
}

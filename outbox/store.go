package outbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/database"
)

// store is a relay's way to the tables, whatever the driver. It owns the lease's statements.
//
// The lease keeps relays from getting in each other's way, and the clock decides only when one
// may take over. Safety rests on two fences: each change to the rows checks the lease's holder,
// and Kafka refuses the writes of a relay whose successor has taken the transactional id.
type store struct {
	tables
	holder string // this relay's name in the lease
	lease  time.Duration
	names  *strings.Replacer

	pool  database.Querier
	begin func(context.Context, func(database.Querier) error) error

	outboxName atomic.Pointer[string] // nil until the lease has been asked for
}

func newStore[Tx any](db database.DB[Tx], t tables, lease time.Duration) *store {
	s := &store{tables: t, holder: rand.Text(), lease: lease, names: t.replacer()}
	s.pool = expanding{db, s.names}
	s.begin = func(ctx context.Context, f func(database.Querier) error) error {
		return database.Transact(ctx, db, func(tx database.Tx[Tx]) error { return f(expanding{tx, s.names}) })
	}
	return s
}

// expanding fills in the placeholders of the statements that pass through it.
type expanding struct {
	next  database.Querier
	names *strings.Replacer
}

func (e expanding) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	return e.next.Exec(ctx, e.names.Replace(statement), args...)
}

func (e expanding) Query(ctx context.Context, each func(database.Row) error, statement string, args ...any) error {
	return e.next.Query(ctx, each, e.names.Replace(statement), args...)
}

// list is the argument for {in}.
func (t tables) list(numbers []int64) any {
	if t.postgres {
		return numbers
	}
	text, _ := json.Marshal(numbers) // numbers always encode
	return string(text)
}

// workTimeout bounds a transaction whose connection has gone silent.
const workTimeout = 2 * time.Minute

// persist calls f until it meets no lock that it could not have, which on SQLite is common.
func persist(ctx context.Context, timeout time.Duration, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	pause := backoff.Policy{Min: time.Millisecond, Max: 50 * time.Millisecond}
	for tries := 1; ; tries++ {
		if err := f(ctx); database.Classify(err) != database.Conflict || backoff.Sleep(ctx, pause.Delay(tries)) != nil {
			return err
		}
	}
}

// check is for the start. Without the right to delete, a relay would publish its first batch for ever.
func (s *store) check(ctx context.Context, pool database.Querier) error {
	return persist(ctx, s.lease, func(ctx context.Context) error {
		if err := s.tables.check(ctx, pool); err != nil {
			return err
		}
		names := []string{"{main}", "{held}", "{holds}", "{lease}"}
		if s.postgres {
			names = append(names, "{staged}")
		}
		for _, table := range names {
			if _, err := s.pool.Exec(ctx, "DELETE FROM "+table+" WHERE 1 = 0"); err != nil {
				return fmt.Errorf("table %s: %w", s.names.Replace(table), err)
			}
		}
		return nil
	})
}

var errDeposed = errors.New("another relay has taken the lease")

// acquire takes the lease if it is free. It returns the outbox's name, which its
// first leader made up, or nothing if another relay leads.
func (s *store) acquire(ctx context.Context) (name string, err error) {
	var anothers string
	defer func() {
		if known := cmp.Or(name, anothers); known != "" {
			s.outboxName.Store(&known)
		}
	}()
	err = persist(ctx, s.lease, func(ctx context.Context) error {
		// Asking first spares a follower a write.
		err := s.pool.Query(ctx, database.Into(&anothers), "SELECT name FROM {lease} WHERE holder <> $1 AND expires_ms >= {now}", s.holder)
		if err != nil || anothers != "" {
			return err
		}
		return s.pool.Query(ctx, database.Into(&name), `INSERT INTO {lease} AS l (one, name, holder, expires_ms) VALUES (1, $1, $2, {now} + $3)
			ON CONFLICT (one) DO UPDATE SET holder = excluded.holder, expires_ms = excluded.expires_ms
			WHERE l.holder = excluded.holder OR l.expires_ms < {now} RETURNING name`, rand.Text(), s.holder, s.lease.Milliseconds())
	})
	return name, err
}

// renew returns nil only if no other relay has led since this one acquired the lease.
func (s *store) renew(ctx context.Context) error {
	return persist(ctx, s.lease, func(ctx context.Context) error { return s.extend(ctx, s.pool) })
}

func (s *store) extend(ctx context.Context, q database.Querier) error {
	n, err := q.Exec(ctx, "UPDATE {lease} SET expires_ms = {now} + $1 WHERE holder = $2", s.lease.Milliseconds(), s.holder)
	if err == nil && n == 0 {
		return errDeposed
	}
	return err
}

// release lets another relay take over at once. If it fails, the lease runs out.
func (s *store) release(ctx context.Context) {
	_ = persist(context.WithoutCancel(ctx), time.Second, func(ctx context.Context) error {
		_, err := s.pool.Exec(ctx, "UPDATE {lease} SET holder = '', expires_ms = 0 WHERE holder = $1", s.holder)
		return err
	})
}

// settings last for a transaction. The first two keep every statement on its index: the table
// is often empty when it is analyzed or a plan is cached, and then huge. The last has
// the server end the transaction of a relay that froze, whose locks would stop its successor.
const settings = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('jit', 'off', true), set_config('idle_in_transaction_session_timeout', $1::text, true)`

// transact runs f in a transaction, and perhaps again.
func (s *store) transact(ctx context.Context, f func(context.Context, database.Querier) error) error {
	return persist(ctx, workTimeout, func(ctx context.Context) error {
		return s.begin(ctx, func(tx database.Querier) error {
			if s.postgres {
				if _, err := tx.Exec(ctx, settings, fmt.Sprint(s.lease.Milliseconds())); err != nil {
					return err
				}
			}
			return f(ctx, tx)
		})
	})
}

// asLeader is transact for changes that only the leader may make. Until it ends, none can take over.
func (s *store) asLeader(ctx context.Context, f func(context.Context, database.Querier) error) error {
	return s.transact(ctx, func(ctx context.Context, tx database.Querier) error {
		if err := s.extend(ctx, tx); err != nil {
			return err
		}
		return f(ctx, tx)
	})
}

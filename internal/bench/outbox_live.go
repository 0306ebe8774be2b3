package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/outbox"
)

// These rows are about an outbox that is being written to.
func init() {
	const add, insert = "Sluice's Add", "a plain INSERT"
	const polling, woken = "Sluice's relay", "Sluice's relay, woken at each commit"
	const held, free = "with a snapshot held", "with none"
	suites = append(suites, suite{
		name: "outbox writers", records: 50_000,
		contestants: map[string]contestant{add: writing("sluice_outbox", writeSluice), insert: writing("plain", writePlain)},
		rows:        []row{{name: "outbox/write", ours: add, theirs: []string{insert}, target: 0.9}},
	}, suite{
		name: "outbox latency", records: 1500,
		contestants: map[string]contestant{polling: commitToHandler(false), woken: commitToHandler(true)},
		rows:        []row{{name: "outbox/p99", ours: polling, theirs: []string{woken}, unit: "ms", lower: true, atMost: 50}},
	}, suite{
		name: "outbox snapshot", records: 5 * 60 * churnRate, exact: true,
		contestants: map[string]contestant{held: afterChurn(true), free: afterChurn(false)},
		rows:        []row{{name: "outbox/snapshot", ours: held, theirs: []string{free}, target: 0.5}},
	})
}

type store func(tx pgx.Tx, key, value []byte) error

// writing has 32 writers each update an account and store an event in one transaction. No relay runs.
func writing(table string, prepare func(context.Context, *trial, *pgxpool.Pool) (store, error)) contestant {
	const writers, accounts = 32, 10_000
	return func(ctx context.Context, t *trial) (score, error) {
		return onPostgres(ctx, writers, func(pool *pgxpool.Pool) (score, error) {
			t.topic = "events"
			write, err := prepare(ctx, t, pool)
			if err != nil {
				return 0, err
			}
			if _, err := pool.Exec(ctx, fmt.Sprintf(`CREATE TABLE accounts (id int PRIMARY KEY, cents bigint);
				INSERT INTO accounts SELECT id, 0 FROM generate_series(0, %d) id; ANALYZE accounts`, accounts)); err != nil {
				return 0, err
			}
			run := func(from, to int) error {
				var group errgroup.Group
				for writer := range writers {
					group.Go(func() (err error) {
						for n := from + writer; n < to && err == nil; n += writers {
							err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
								if _, err := tx.Exec(ctx, "UPDATE accounts SET cents = cents + 1 WHERE id = $1", n%accounts); err != nil {
									return err
								}
								key, value := event(n)
								return write(tx, key, value)
							})
						}
						return err
					})
				}
				return group.Wait()
			}
			warming := t.records / 20 // not timed: the connections open, and plan their statements
			if err := run(0, warming); err != nil {
				return 0, err
			}
			began := time.Now()
			if err := run(warming, t.records); err != nil {
				return 0, err
			}
			rate, stored := perSecond(t.records-warming, time.Since(began)), 0
			if err = pool.QueryRow(ctx, "SELECT count(*) FROM "+table).Scan(&stored); err == nil && stored != t.records {
				err = fmt.Errorf("%d of %d rows were stored", stored, t.records)
			}
			return rate, err
		})
	}
}

func writeSluice(ctx context.Context, t *trial, pool *pgxpool.Pool) (store, error) {
	b, err := newBox(ctx, t, pool)
	return func(tx pgx.Tx, key, value []byte) error {
		return b.Add(ctx, tx, outbox.Message[[]byte]{Key: key, Value: value})
	}, err
}

func writePlain(ctx context.Context, t *trial, pool *pgxpool.Pool) (store, error) {
	_, err := pool.Exec(ctx, plainOutbox)
	return func(tx pgx.Tx, key, value []byte) error {
		_, err := tx.Exec(ctx, "INSERT INTO plain (topic, message_id, key, value) VALUES ($1, $2, $3, $4)", t.topic, []byte(rand.Text()), key, value)
		return err
	}, err
}

// withRelay runs a relay for as long as f runs.
func withRelay(ctx context.Context, t *trial, f func(context.Context, box) (score, error)) (score, error) {
	return onPostgres(ctx, 8, func(pool *pgxpool.Pool) (result score, err error) {
		if t.topic, err = t.Topic(ctx, "bench", 6); err != nil {
			return 0, err
		}
		b, err := newBox(ctx, t, pool)
		if err != nil {
			return 0, err
		}
		group, ctx := errgroup.WithContext(ctx)
		ctx, stop := context.WithCancel(ctx)
		group.Go(func() error { return b.relay.Run(ctx) })
		group.Go(func() (err error) {
			defer stop()
			result, err = f(ctx, b)
			return err
		})
		err = group.Wait()
		return result, err
	})
}

// await returns when done, or when ctx ends.
func await(ctx context.Context, done func() bool) error {
	for !done() {
		if err := backoff.Sleep(ctx, 2*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// commitToHandler times 100 events a second, from the start of their transactions to the start of their handlers.
func commitToHandler(wake bool) contestant {
	return func(ctx context.Context, t *trial) (score, error) {
		return withRelay(ctx, t, func(ctx context.Context, b box) (score, error) {
			numbers, start := newTally(t.records), time.Now()
			sent, took := make([]atomic.Int64, t.records), make([]time.Duration, t.records)
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error {
				return runSluice(numbers.until(ctx), t, consumer.Config[int]{Codec: numberCodec{}, Handler: handling(func(n int) {
					took[n] = time.Since(start) - time.Duration(sent[n].Load())
					numbers.add(n)
				})})
			})
			group.Go(func() error {
				if err := b.add(ctx, 0, openers); err != nil {
					return err
				}
				err := await(ctx, func() bool { return numbers.arrived() == openers })
				for n, began := openers, time.Now(); n < t.records && err == nil; n++ {
					time.Sleep(time.Until(began.Add(time.Duration(n-openers) * time.Second / 100)))
					sent[n].Store(int64(time.Since(start)))
					if err = b.add(ctx, n, n+1); wake {
						b.relay.Wake()
					}
				}
				return err
			})
			if _, err := numbers.score(t.records, group.Wait()); err != nil {
				return 0, err
			}
			took = took[openers:]
			slices.Sort(took)
			return score(took[len(took)*99/100].Seconds() * 1000), nil
		})
	}
}

const churnRate = 5000 // rows a second

// afterChurn relays a steady flow, for five minutes at scale 1, and then times a burst of a tenth as many rows.
// Where no snapshot is held the deleted rows do not pile up, and the flow is cut short to save time.
func afterChurn(snapshot bool) contestant {
	return func(ctx context.Context, t *trial) (score, error) {
		return withRelay(ctx, t, func(ctx context.Context, b box) (score, error) {
			churn, burst := t.records/10, t.records/10
			if snapshot {
				tx, err := b.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
				if err != nil {
					return 0, err
				}
				defer tx.Rollback(ctx) //nolint:errcheck // it wrote nothing
				if _, err := tx.Exec(ctx, "SELECT count(*) FROM sluice_outbox"); err != nil {
					return 0, err
				}
				churn = t.records
			}
			began := time.Now()
			err := inChunks(churn, func(from, to int) error {
				time.Sleep(time.Until(began.Add(time.Duration(from) * time.Second / churnRate)))
				return b.add(ctx, from, to)
			})
			if err != nil {
				return 0, err
			}
			if err := errors.Join(await(ctx, b.published(churn)), b.add(ctx, churn, churn+burst)); err != nil {
				return 0, err
			}
			began, t.records = time.Now(), churn+burst
			if err := await(ctx, b.published(t.records)); err != nil {
				return 0, err
			}
			rate := perSecond(burst, time.Since(began))
			stopMeasuring()
			_, err = tallied(consumeFranz)(ctx, t)
			return rate, err
		})
	}
}

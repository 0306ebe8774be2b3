package engine

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/records"
	"github.com/sluice/sluice/internal/engine/work"
	"github.com/sluice/sluice/internal/track"
)

// slowDatabase finds every id new, and takes its time to commit.
type slowDatabase struct {
	Database
	Transaction
	commitTime time.Duration
}

func (slowDatabase) Terms() Terms                                       { return Terms{Share: 512} }
func (d slowDatabase) Begin(context.Context, bool) (Transaction, error) { return d, nil }
func (slowDatabase) Offer(ctx context.Context) context.Context          { return ctx }
func (slowDatabase) Release(context.Context, []dedup.Key) error         { return nil }
func (slowDatabase) Inspect() error                                     { return nil }
func (d slowDatabase) Commit(context.Context) error                     { time.Sleep(d.commitTime); return nil }

func (slowDatabase) Claim(_ context.Context, keys []dedup.Key) ([]bool, error) {
	return slices.Repeat([]bool{true}, len(keys)), nil
}

// timed tells how much of a run's time counts as its handler's.
type timed struct {
	work.Executor
	worked chan time.Duration
}

func (x timed) Handle(r *work.Run) {
	began := time.Now()
	x.Executor.Handle(r)
	x.worked <- r.Worked + time.Since(began)
}

// transact has one worker take so many records through a database, on fake time.
func transact(t *testing.T, cfg flow.Config, fs *Functions[string], db Database, count int) (worked <-chan time.Duration, stop func()) {
	fs.Scope, fs.generations = func(string, int) string { return "" }, new(atomic.Int64)
	cfg.Concurrency, cfg.BufferBytes, cfg.Whole = 1, 64<<20, true
	log, runs := slog.New(slog.DiscardHandler), make(chan time.Duration, count)
	fetched := make([]*kgo.Record, count)
	for i := range fetched {
		fetched[i] = &kgo.Record{Offset: int64(i)}
	}
	pool := work.New(cfg, log)
	pool.Open(t.Context(), t.Context(), func() work.Executor { return timed{transactors(fs, db, log)(t.Context()), runs} })
	pool.Do(func(f *flow.Flow, now time.Time) {
		f.Gate.Prove(now.Add(time.Hour))
		f.Buffer.Assign([]flow.Assignment{{Commit: track.Commit{Point: track.Unknown}, Start: -1}})
		f.Admit(f.Buffer.Partitions()[0], &flow.Arrival{Chunk: records.Copy(fetched), Fetched: track.Range{To: int64(count)}}, now)
	})
	return runs, func() { pool.Close()() }
}

func TestTheLimitIsToldHowLongABatchHandlerTookInItsTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callTime = 40 * time.Millisecond
		fs := &Functions[string]{HandleBatch: func(context.Context, []*Message[string]) error { time.Sleep(callTime); return nil }}
		worked, stop := transact(t, flow.Config{Batch: &flow.Batching{Size: 1, Bytes: 1 << 10}}, fs, slowDatabase{commitTime: time.Second}, 1)
		defer stop()
		assert.Equal(t, callTime, <-worked)
	})
}

func TestTheSlowerACommitIsTheMoreCallsShareIt(t *testing.T) {
	const callTime = 3 * time.Millisecond
	for commitTime, calls := range map[time.Duration]int{time.Millisecond: 3, 20 * time.Millisecond: 13, time.Second: 26} {
		synctest.Test(t, func(t *testing.T) {
			fs := &Functions[string]{Handle: func(context.Context, *Message[string]) error { time.Sleep(callTime); return nil }}
			worked, stop := transact(t, flow.Config{}, fs, slowDatabase{commitTime: commitTime}, 2000)
			defer stop()
			for range 40 {
				<-worked
			}
			assert.Equal(t, calls, int(<-worked/callTime), "with commits of %v", commitTime)
		})
	}
}

func TestATransactionEndsEarlyWhenItsCallsTurnSlow(t *testing.T) {
	const slowTime = 10 * time.Millisecond
	for commitTime, want := range map[time.Duration]int{time.Millisecond: 3, 15 * time.Millisecond: 5, time.Second: 13} {
		synctest.Test(t, func(t *testing.T) {
			const quick = 20 * 512
			calls := 0
			fs := &Functions[string]{Handle: func(context.Context, *Message[string]) error {
				if calls++; calls > quick {
					time.Sleep(slowTime)
				}
				return nil
			}}
			worked, stop := transact(t, flow.Config{}, fs, slowDatabase{commitTime: commitTime}, quick+1000)
			defer stop()
			var first time.Duration
			for first == 0 {
				first = <-worked
			}
			assert.Equal(t, want, int(first/slowTime), "with commits of %v", commitTime)
		})
	}
}

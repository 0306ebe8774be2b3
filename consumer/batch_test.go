package consumer_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dedup"
)

func TestBatchesFillAcrossPartitionsByCountAndBytes(t *testing.T) {
	inEveryOrder(t, 3, func(r *rig) {
		for _, limit := range []consumer.Batch[string]{{Size: 6}, {Bytes: 6 * 6}} { // key, value and id are 2 bytes each
			r.group = r.env.Name("group")
			var batches []int
			cfg := r.batchConfig(func(values []string) error {
				batches = append(batches, len(values))
				return nil
			})
			cfg.Batch.Size, cfg.Batch.Bytes, cfg.Batch.Wait = limit.Size, limit.Bytes, time.Hour
			if limit.Size > 0 {
				for p := range 3 {
					r.write(p, series(string(rune('a'+p)), 2)...)
				}
			}
			m := r.start(cfg)
			r.catchUp()
			assert.NoError(r, m.stop())
			assert.Equal(r, []int{6}, batches)
		}
	})
}

func TestAShortBatchGoesAfterItsWait(t *testing.T) {
	inEveryOrder(t, 1, func(r *rig) {
		r.write(0, "a")
		began := time.Now()
		cfg := r.batchConfig(func([]string) error {
			assert.GreaterOrEqual(r, time.Since(began), 500*time.Millisecond)
			return nil
		})
		cfg.Batch.Wait = 500 * time.Millisecond
		r.start(cfg)
		r.catchUp()
		r.requireHandled("a")
	})
}

func TestOneBadRecordInABatchOfAThousandIsRoutedAlone(t *testing.T) {
	for name, failure := range map[string]error{"Retried": errBoom, "Permanent": sluice.Permanent(errBoom)} {
		t.Run(name, func(t *testing.T) {
			inEveryOrder(t, 1, func(r *rig) {
				values := r.writeKeyed(1, 50, 1000)
				bad := values[637]
				var calls atomic.Int32
				cfg := r.withRouter(r.batchConfig(func(values []string) error {
					if calls.Add(1); slices.Contains(values, bad) {
						return failure
					}
					return nil
				}))
				cfg.Batch.Wait, cfg.Dedup.Store = 200*time.Millisecond, r.memoryStore(dedup.MemoryConfig{})
				r.start(cfg)
				r.catchUp()
				assert.Equal(r, []string{bad}, r.router.values())
				r.requireHandled(slices.Delete(values, 637, 638)...)
				assert.Less(r, calls.Load(), int32(80), "halving takes a logarithmic number of calls")
			})
		})
	}
}

func TestABatchErrorFailsOnlyWhatItNamesAndWhatFollowsInItsLane(t *testing.T) {
	inEveryOrder(t, 1, func(r *rig) {
		r.write(0, "a:0", "b:bad", "a:1", "b:1")
		cfg := r.withRouter(r.batchConfig(func(values []string) error {
			if i := slices.Index(values, "b:bad"); i >= 0 {
				return fmt.Errorf("inserting: %w", consumer.BatchError{i: sluice.Permanent(errBoom)})
			}
			return nil
		}))
		cfg.Batch.Size, cfg.Batch.Wait = 4, 300*time.Millisecond
		cfg.Dedup.Store = r.redisStore(dedup.RedisConfig{})
		r.start(cfg)
		r.catchUp()
		assert.Equal(r, []string{"b:bad"}, r.router.values())
		r.requireHandled([][]string{{"a:1", "b:1"}, {"b:1"}, nil}[r.order]...)
		assert.Equal(r, 1, r.callsOf("a:0"))
	})
}

func TestABatchErrorThatMakesNoSenseFinishesNothing(t *testing.T) {
	r := parallelRig(t, 1)
	r.write(0, "a")
	nonsense := []error{consumer.BatchError{1: errBoom}, consumer.BatchError{0: nil}, consumer.BatchError{}, nil}
	r.start(r.batchConfig(func([]string) (err error) {
		err, nonsense = nonsense[0], nonsense[1:]
		return err
	}))
	r.catchUp()
	assert.Equal(t, 4, r.callsOf("a"))
}

func TestCopiesInABatchFollowTheFirst(t *testing.T) {
	inEveryOrder(t, 1, func(r *rig) {
		r.write(0, "a", "b", "a", "b", "c")
		var failed atomic.Bool
		cfg := r.batchConfig(func(values []string) error {
			assert.LessOrEqual(r, strings.Count(strings.Join(values, ""), "a"), 1)
			if !failed.Swap(true) {
				return errBoom
			}
			return nil
		})
		cfg.Batch.Size, cfg.Batch.Wait = 5, 300*time.Millisecond
		cfg.Dedup.Store = r.redisStore(dedup.RedisConfig{})
		m := r.start(cfg)
		r.catchUp()
		r.requireHandled("a", "b", "c")
		assert.EqualValues(r, 2, m.Stats().Duplicates)
	})
}

func TestARecordThatNeedsABatchToItselfGetsItsTurn(t *testing.T) {
	r := parallelRig(t, 2)
	r.order = consumer.Unordered
	large := "k:" + strings.Repeat("x", 2000)
	r.write(0, series("v", 1000)...)
	r.write(1, large)
	cfg := r.batchConfig(func([]string) error { return nil })
	cfg.Batch.Bytes, cfg.Concurrency = 1000, 1
	c, err := consumer.New(r.env.Kafka, cfg)
	require.NoError(t, err)
	c.Pause()
	m := r.run(c)
	r.await("both are fetched", func() bool {
		parts := m.Stats().Partitions
		return len(parts) == 2 && parts[0].Oldest != nil && parts[1].Oldest != nil
	})
	c.Resume()
	r.catchUp()
	assert.LessOrEqual(t, slices.Index(r.snapshot(&r.calls), large), 1)
}

func TestARecordThatBrokeTheFilterIsRoutedThoughItsBatchMetAnOutage(t *testing.T) {
	r := parallelRig(t, 1)
	r.write(0, "a", "broken")
	var failed atomic.Bool
	cfg := r.withRouter(r.batchConfig(func([]string) error { return nil }))
	cfg.Batch.Size, cfg.Batch.Wait = 2, 200*time.Millisecond
	cfg.Filter = func(record *sluice.Record) bool { return []bool{true}[len(record.Value)-1] }
	cfg.Codec = decoder(func(string) error {
		if failed.Swap(true) {
			return nil
		}
		return sluice.Unavailable(errBoom)
	})
	r.start(cfg)
	r.catchUp()
	assert.Equal(t, []string{"broken"}, r.router.values())
}

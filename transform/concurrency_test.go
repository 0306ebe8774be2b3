package transform_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/internal/testing/testkit"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/transform"
)

// writeKeys is write with each number's remainder as its key.
func (r *rig) writeKeys(from, to, keys int) {
	var records []*kgo.Record
	for n := from; n < to; n++ {
		key := n % keys
		records = append(records, &kgo.Record{Topic: r.in, Partition: int32(key % r.partitions), Key: []byte(strconv.Itoa(key)), Value: []byte(strconv.Itoa(n))})
	}
	testkit.Write(r.t, r.Env, records...)
}

// requireKeyOrder checks that each number below n was copied once, after the lower ones with its remainder.
func (r *rig) requireKeyOrder(n, keys int) {
	r.t.Helper()
	values, copied := r.committed(r.out), make([]int, keys)
	require.Equal(r.t, n, len(values), "the number of committed outputs")
	for _, value := range values {
		i, err := strconv.Atoi(value)
		require.NoError(r.t, err)
		require.Equal(r.t, copied[i%keys]*keys+i%keys, i, "the next output of key %d", i%keys)
		copied[i%keys]++
	}
}

// calls counts those of the handler, by number.
type calls struct {
	mu     sync.Mutex
	counts map[int]int
}

// byKey has h called for many keys at once.
func (r *rig) byKey(concurrency int, h transform.Handler[int, string]) *calls {
	c := &calls{counts: map[int]int{}}
	r.cfg.Order, r.cfg.Concurrency = consumer.ByKey, concurrency
	r.cfg.Handler = func(ctx context.Context, m *input) (outputs, error) {
		c.mu.Lock()
		c.counts[m.Value]++
		c.mu.Unlock()
		return h(ctx, m)
	}
	return c
}

func (c *calls) numbers() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.counts)
}

func (c *calls) repeated() (numbers []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for n, count := range c.counts {
		if count > 1 {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// after copies a number once the signal has come.
func after(signal <-chan struct{}) transform.Handler[int, string] {
	return func(ctx context.Context, m *input) (outputs, error) {
		select {
		case <-signal:
			return copyNumber(ctx, m)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func TestByKeyReachesItsConcurrencyAndKeepsEachKeysOrder(t *testing.T) {
	const concurrency, keys, inputs = 256, 400, 4000
	r := newRig(t, 2)
	var running atomic.Int32
	var exceeded atomic.Bool
	reached := make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	r.byKey(concurrency, func(ctx context.Context, m *input) (outputs, error) {
		defer running.Add(-1)
		if n := running.Add(1); n == concurrency {
			reach()
		} else if n > concurrency {
			exceeded.Store(true)
		}
		if _, err := after(reached)(ctx, m); err != nil {
			return nil, err
		}
		return waitAndCopy(ctx, m)
	})
	r.writeKeys(0, inputs, keys)
	r.finish(r.start())
	r.requireKeyOrder(inputs, keys)
	require.False(t, exceeded.Load())
}

func TestHandlersGoOnWhileATransactionCommits(t *testing.T) {
	r := newFakeRig(t, 1)
	committing, release := make(chan struct{}), make(chan struct{})
	delay := sync.OnceFunc(func() {
		close(committing)
		r.FakeKafka.SleepControl(func() { <-release })
	})
	r.FakeKafka.ControlKey(int16(kmsg.EndTxn), func(kmsg.Request) (kmsg.Response, error, bool) {
		r.FakeKafka.DropControl()
		delay()
		return nil, nil, false
	})
	r.cfg.Rate = 1000 // so the commit lasts half a second, as on a busy or distant cluster
	seen := r.byKey(8, copyNumber)
	r.writeKeys(0, 1, 10)
	run := r.start()
	testkit.Receive(t, committing)
	r.writeKeys(1, 500, 10)
	testkit.Eventually(t, "every input has been called", func() bool { return seen.numbers() == 500 })
	require.Zero(t, run.Stats().Commits)
	close(release)
	r.finish(run)
	r.requireKeyOrder(500, 10)
	require.Empty(t, seen.repeated())
}

func TestAnAbortedTransactionRepeatsNoHandlerCall(t *testing.T) {
	r := newFakeRig(t, 2)
	r.FakeKafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.IllegalGeneration, Count: 3})
	seen := r.byKey(32, waitAndCopy)
	r.writeKeys(0, 1000, 50)
	run := r.start()
	r.finish(run)
	r.requireKeyOrder(1000, 50)
	require.EqualValues(t, 3, run.Stats().Aborts)
	require.Empty(t, seen.repeated())
}

func TestARefusedOutputRepeatsOnlyTheLaterInputsOfItsKey(t *testing.T) {
	const keys, inputs, refused = 10, 200, 53
	r := newRig(t, 1)
	var tried atomic.Bool
	handled := make(chan struct{})
	r.cfg.Limits.Time = time.Hour
	r.cfg.Output.Partitioner = kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
		return func(*kgo.Record, int) int { // holds up the commits until every input has an output
			<-handled
			return 0
		}
	})
	seen := r.byKey(keys, except(handlers{refused: func(ctx context.Context, m *input) (outputs, error) {
		if tried.Swap(true) {
			return copyNumber(ctx, m)
		}
		return besideAGoodOne(producer.Message[string]{Topic: r.Name("missing")})(ctx, m)
	}}))
	r.writeKeys(0, inputs, keys)
	run := r.start()
	testkit.Eventually(t, "every input has an output", func() bool { return seen.numbers() == inputs && run.Stats().BusyWorkers == 0 })
	close(handled)
	r.finish(run)
	r.requireKeyOrder(inputs, keys)
	var want []int
	for n := refused; n < inputs; n += keys {
		want = append(want, n)
	}
	require.ElementsMatch(t, want, seen.repeated())
}

func TestAStuckKeyHoldsBackNoOtherAndARestartBehindItWritesNothingTwice(t *testing.T) {
	t.Parallel()
	const keys = 4
	for name, test := range map[string]struct{ inputs, least, most int }{
		"with a few gaps":                  {400, 300, 300},
		"with more than a commit can name": {12_000, 3000, 8000},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			r.cfg.DrainTimeout = 100 * time.Millisecond
			r.byKey(keys, except(handlers{0: after(nil)}))
			r.writeKeys(0, test.inputs, keys)
			first := r.start()
			testkit.Eventually(t, "the other keys are committed", func() bool { return first.Stats().Written >= int64(test.least) })
			require.NoError(t, first.stop())
			written := int(first.Stats().Written)
			require.LessOrEqual(t, written, test.most)
			require.Len(t, r.committed(r.out), written)

			seen := r.byKey(keys, copyNumber)
			r.finish(r.start())
			r.requireKeyOrder(test.inputs, keys)
			require.Equal(t, test.inputs-written, seen.numbers())
		})
	}
}

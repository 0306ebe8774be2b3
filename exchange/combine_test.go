package exchange

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// airport is a combiner whose flights last until the test answers them.
type airport struct {
	combiner
	answer [kinds]chan struct{}

	logMu   sync.Mutex
	flights [][]int // each call's most, which serves as its name
}

func newAirport() *airport {
	a := &airport{combiner: combiner{lanes: map[string]*lane{}}}
	for k := range kinds {
		a.answer[k] = make(chan struct{})
		a.serve[k] = func(_ *Queue, ctx context.Context, calls []*call) error {
			var names []int
			for _, c := range calls {
				names = append(names, c.most)
			}
			a.logMu.Lock()
			a.flights = append(a.flights, names)
			a.logMu.Unlock()
			select {
			case <-a.answer[k]:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return a
}

// start makes a call, and returns once it waits.
func (a *airport) start(ctx context.Context, k kind, name int) <-chan error {
	result := make(chan error, 1)
	go func() { result <- a.do(ctx, &Queue{name: "q"}, &call{kind: k, most: name}) }()
	synctest.Wait()
	return result
}

func (a *airport) flown() [][]int {
	synctest.Wait()
	a.logMu.Lock()
	defer a.logMu.Unlock()
	return slices.Clone(a.flights)
}

// finish answers every flight, and checks that nothing is left.
func (a *airport) finish(t *testing.T) {
	for _, answer := range a.answer {
		close(answer)
	}
	synctest.Wait()
	require.Empty(t, a.lanes)
}

func TestCallsThatMeetTravelTogetherAndLeaveAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAirport()
		var cancel [5]context.CancelFunc
		var results [5]<-chan error
		for i := range cancel {
			var ctx context.Context
			ctx, cancel[i] = context.WithCancel(t.Context())
			results[i] = a.start(ctx, sending, i)
		}
		for _, i := range []int{2, 0, 1} { // before its flight, alone in it, and with others
			cancel[i]()
			require.ErrorIs(t, <-results[i], context.Canceled)
			synctest.Wait()
		}
		a.finish(t)
		require.Equal(t, [][]int{{0}, {1, 3, 4}}, a.flown())
		require.NoError(t, <-results[3])
		require.NoError(t, <-results[4])
	})
}

func TestKindsTakeTurnsInTheOrderOfACycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAirport()
		for name, k := range []kind{sending, sending, deleting, receiving, deleting} {
			a.start(t.Context(), k, name)
		}
		require.Equal(t, [][]int{{0}}, a.flown())
		a.finish(t)
		require.Equal(t, [][]int{{0}, {3}, {2, 4}, {1}}, a.flown())
	})
}

func TestASlowFlightHoldsUpAnotherKindOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAirport()
		for name, k := range []kind{sending, sending, receiving, deleting} {
			a.start(t.Context(), k, name)
		}
		time.Sleep(time.Millisecond)
		require.Equal(t, [][]int{{0}, {2}, {3}}, a.flown())
		a.answer[sending] <- struct{}{}
		require.Equal(t, [][]int{{0}, {2}, {3}, {1}}, a.flown(), "once Redis is known to be far, there is no wait at all")
		a.finish(t)
	})
}

func TestAFlightThatCannotBeCancelledHoldsUpNoOneOnceItsCallersLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAirport()
		a.serve[sending] = func(*Queue, context.Context, []*call) error {
			<-a.answer[sending]
			return nil
		}
		ctx, cancel := context.WithCancel(t.Context())
		a.start(ctx, sending, 0)
		a.start(t.Context(), receiving, 1)
		cancel()
		require.Equal(t, [][]int{{1}}, a.flown())
		a.finish(t)
	})
}

func TestAFlightIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAirport()
		for name := range mostCalls + 2 {
			a.start(t.Context(), deleting, name)
		}
		a.finish(t)
		require.Len(t, a.flown(), 3)
		require.Equal(t, []int{mostCalls + 1}, a.flown()[2])
	})
}

// A call that was stranded would run into its deadline of an hour, unserved.
func TestEveryCallIsServedOnceOrGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := combiner{lanes: map[string]*lane{}}
		for k := range kinds {
			c.serve[k] = func(_ *Queue, _ context.Context, calls []*call) error {
				time.Sleep(time.Duration(calls[0].most) * patience / 2)
				for _, served := range calls {
					served.stale = append(served.stale, Receipt(strconv.Itoa(int(k))))
				}
				return nil
			}
		}
		var callers sync.WaitGroup
		for seed := range uint64(8) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				pause := func(most int) time.Duration { return time.Duration(random.IntN(most)) * patience / 2 }
				for range 300 {
					time.Sleep(pause(12))
					ctx, cancel := context.WithTimeout(t.Context(), pause(4)+time.Duration(seed%2)*time.Hour)
					mine := &call{kind: kind(random.IntN(int(kinds))), most: random.IntN(4)}
					if err := c.do(ctx, &Queue{name: "q"}, mine); err == nil || seed%2 == 1 {
						assert.Equal(t, []Receipt{Receipt(strconv.Itoa(int(mine.kind)))}, mine.stale)
					}
					cancel()
				}
			})
		}
		callers.Wait()
		time.Sleep(time.Second)
		synctest.Wait()
		require.Empty(t, c.lanes)
	})
}

func (suite) CallsThatTravelTogetherEndAsIfInTurn(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{MaxBatch: 2, MaxLength: 4})
	p, err := seal(messages("a", "b", "c", "d", "e"), 1)
	require.NoError(t, err)
	for _, count := range []int{5, 4} {
		sends := []*call{{args: p.values[:1]}, {args: p.values[1:count]}}
		require.NoError(t, q.sendTogether(f.ctx, sends))
		require.Equal(t, []bool{count > 4, count > 4}, []bool{sends[0].alone, sends[1].alone})
	}

	shares := []*call{{most: 1}, {most: 5}, {most: 2}, {most: 2}, {most: 1}}
	require.NoError(t, q.receiveTogether(f.ctx, shares))
	for i, want := range [][]string{{"a"}, {"b", "c"}, {"d"}, nil, nil} {
		require.Equal(t, want, bodies(shares[i].deliveries))
		require.False(t, shares[i].alone, "the queue is known to be empty")
	}

	a, b := string(shares[0].deliveries[0].Receipt), string(shares[1].deliveries[0].Receipt)
	deletes := []*call{{args: []string{a, a}}, {args: []string{"unknown", b}}, {args: []string{a}}}
	require.NoError(t, q.deleteTogether(f.ctx, deletes))
	require.Equal(t, [][]Receipt{nil, {"unknown"}, {Receipt(a)}}, [][]Receipt{deletes[0].stale, deletes[1].stale, deletes[2].stale})
	require.Equal(t, Stats{InFlight: 2}, f.stats(q))
}

func (suite) AReceiveThatTheSharedBatchDidNotReachTriesAlone(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{})
	f.send(q, "damaged", "b", "c")
	require.NoError(t, errorOf(f.read(f.ctx, q.keys[:1], "HSET", "000000000001", "?")))
	shares := []*call{{most: 1}, {most: 1}}
	require.NoError(t, q.receiveTogether(f.ctx, shares))
	require.Equal(t, []string{"b"}, bodies(shares[0].deliveries))
	require.True(t, shares[1].alone)
}

package exchange

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCallsThatMeetTravelTogetherAndLeaveAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var flights [][]int
		answer := make(chan struct{})
		c := combiner[int, int]{run: func(_ *Queue, ctx context.Context, requests []int) ([]int, error) {
			flights = append(flights, slices.Clone(requests))
			select {
			case <-answer:
				return requests, nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}}
		q := &Queue{name: "q", runway: make(runway, 1)}
		var cancel [5]context.CancelFunc
		var results [5]int
		var errs [5]error
		for i := range cancel {
			var ctx context.Context
			ctx, cancel[i] = context.WithCancel(t.Context())
			go func() { results[i], errs[i] = c.do(ctx, q, i) }()
			synctest.Wait()
		}
		for _, i := range []int{2, 0, 1} { // before its flight, alone in it, and with others
			cancel[i]()
			synctest.Wait()
			require.ErrorIs(t, errs[i], context.Canceled)
		}
		close(answer)
		synctest.Wait()
		require.Equal(t, [][]int{{0}, {1, 3, 4}}, flights)
		require.Equal(t, []int{3, 4}, results[3:])
		require.Equal(t, []error{nil, nil}, errs[3:])
		require.Empty(t, c.waiting)
	})
}

func TestASlowFlightHoldsUpAnotherKindOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := make(runway, 1), time.Now()
		require.True(t, r.enter())
		require.Zero(t, time.Since(began))
		require.False(t, r.enter())
		require.Less(t, time.Since(began), time.Millisecond)
	})
}

func (suite) CallsThatTravelTogetherEndAsIfInTurn(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{MaxBatch: 2, MaxLength: 4})
	p, err := seal(messages("a", "b", "c", "d", "e"), 1)
	require.NoError(t, err)
	alone, err := q.sendTogether(f.ctx, [][]string{p.values[:1], p.values[1:]})
	require.NoError(t, err)
	require.Equal(t, []bool{true, true}, alone)
	alone, err = q.sendTogether(f.ctx, [][]string{p.values[:1], p.values[1:4]})
	require.NoError(t, err)
	require.Equal(t, []bool{false, false}, alone)

	shares, err := q.receiveTogether(f.ctx, []int{1, 5, 2, 1})
	require.NoError(t, err)
	require.Equal(t, []string{"a"}, bodies(shares[0]))
	require.Equal(t, []string{"b", "c"}, bodies(shares[1]))
	require.Equal(t, []string{"d"}, bodies(shares[2]))
	require.Nil(t, shares[3])

	a, b := string(shares[0][0].Receipt), string(shares[1][0].Receipt)
	stale, err := q.deleteTogether(f.ctx, [][]string{{a, a}, {"unknown", b}, {a}})
	require.NoError(t, err)
	require.Equal(t, [][]Receipt{nil, {"unknown"}, {Receipt(a)}}, stale)
	require.Equal(t, Stats{InFlight: 2}, f.stats(q))
}

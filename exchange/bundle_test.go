package exchange

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// bundles counts the batches that are held whole.
func (f *fixture) bundles(q *Queue) int {
	r, err := f.read(f.ctx, q.keys[:1], "HGET", "bundles")
	require.NoError(f.t, err)
	return strings.Count(r.text(0), "\n")
}

func (suite) ABatchDeletedWholeLeavesTheOthersAsTheyAre(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{MaxBatch: 6, MaxLength: 18})
	f.send(q, numbers(18)...) // their sequences pass from 0f to 10
	batches := [][]Delivery{f.receive(q), f.receive(q), f.receive(q)}
	require.ErrorIs(t, q.Send(f.ctx, Message{}), ErrFull)
	for deleted, i := range []int{1, 2, 0} {
		require.Equal(t, Stats{InFlight: 18 - 6*deleted}, f.stats(q))
		require.Equal(t, 3-deleted, f.bundles(q))
		require.NoError(t, q.Delete(f.ctx, receipts(batches[i])...))
	}
	require.Zero(t, f.stats(q))
	r, err := f.read(f.ctx, q.keys[:1], "HLEN")
	require.NoError(t, err)
	require.EqualValues(t, 8, r.number(0), "only the queue's own fields are left")
}

func (suite) ASeriesDeletesOnlyTheReceiptsThatRun(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{MaxBatch: 3})
	f.send(q, numbers(9)...)
	requireStale := func(want []Receipt, given ...Receipt) {
		t.Helper()
		var stale *StaleError
		require.ErrorAs(t, q.Delete(f.ctx, given...), &stale)
		require.Equal(t, want, stale.Receipts)
	}

	first, second := receipts(f.receive(q)), receipts(f.receive(q))
	beyond := Receipt(series(string(first[0]), 4)[3]) // the second batch's message, and the first's nonce
	requireStale([]Receipt{beyond}, append(first, beyond)...)
	requireStale(first, first...)
	require.NoError(t, q.Delete(f.ctx, second[:2]...))
	require.Equal(t, Stats{Ready: 3, InFlight: 1}, f.stats(q))

	third := receipts(f.receive(q))
	f.pass(time.Hour, q)
	require.Equal(t, 1, f.bundles(q))
	require.Equal(t, Stats{Ready: 4}, f.stats(q))
	requireStale(third, third...)
	require.Equal(t, []string{"5#2", "6#2", "7#2"}, counted(f.receive(q)))
}

// Lua's string.format ends a text at a zero byte, which leaves a piece that a bundle's line holds.
func (suite) APieceOfAReceiptMatchesNoBundle(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{MaxBatch: 1})
	f.send(q, "held", "ready")
	f.receiveOne(q)
	piece := "1" + strings.Repeat("\x00", sequenceAt-1) + "000000000002"
	require.ErrorIs(t, q.Delete(f.ctx, Receipt(piece)), ErrStaleReceipt)
	require.Equal(t, Stats{Ready: 1, InFlight: 1}, f.stats(q))
	require.Equal(t, []string{"ready"}, bodies(f.receive(q)))
}

func (suite) ABatchAroundADelayedMessageIsNoSeries(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{})
	require.NoError(t, q.Send(f.ctx, Message{}, Message{Delay: time.Hour}, Message{}))
	got := f.receive(q)
	require.Equal(t, []int64{1, 3}, each(got, func(d Delivery) int64 { return d.Sequence }))
	require.NoError(t, q.Delete(f.ctx, receipts(got)...))
	require.Equal(t, Stats{Delayed: 1}, f.stats(q))
}

func (suite) BundlesAreBounded(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{MaxBatch: 401})
	f.send(q, numbers(431)...)
	all := f.receive(q)
	require.Zero(t, f.bundles(q))
	for range 30 {
		all = append(all, f.receiveOne(q))
	}
	require.Equal(t, 25, f.bundles(q))
	require.Equal(t, Stats{InFlight: 431}, f.stats(q))
	require.NoError(t, q.Delete(f.ctx, receipts(all)...))
	require.Zero(t, f.stats(q))
}

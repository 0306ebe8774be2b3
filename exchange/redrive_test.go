package exchange

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func (suite) ADeadMessageSaysWhereAndWhyItDied(t *testing.T, f *fixture) {
	q, dead := f.withDead(QueueConfig{MaxDeliveries: 1})
	f.send(q, "rejected", "released", "timed out")
	got := f.receive(q)
	require.NoError(t, q.Reject(f.ctx, "bad\n\xffinput"+strings.Repeat("!", 5000), got[0].Receipt, got[0].Receipt))
	require.NoError(t, q.Release(f.ctx, time.Hour, got[1].Receipt))
	f.pass(time.Hour, q)
	require.Empty(t, f.receive(q))
	require.Zero(t, f.stats(q))
	require.Contains(t, f.log.String(), "queue=work dead_queue=dead messages=1")

	require.Equal(t, []string{
		"rejected, work: bad input" + strings.Repeat("!", maxReason-10),
		"released, work: it was released on its last delivery",
		"timed out, work: the read timeout of its last delivery passed",
	}, each(f.receive(dead), func(d Delivery) string { return d.ID + ", " + d.DeadFrom + ": " + d.DeadReason }))
}

func (suite) ALiveMessageBehindManySpentOnesIsReceived(t *testing.T, f *fixture) {
	q, dead := f.withDead(QueueConfig{MaxBatch: MaxPerCall, MaxDeliveries: 1})
	f.send(q, numbers(1100)...)
	f.receive(q)
	require.NoError(t, q.Send(f.ctx, Message{ID: "live", Delay: time.Hour}))
	f.pass(time.Hour, q)
	require.Equal(t, "live", f.receiveOne(q).ID)
	require.Empty(t, f.receive(q))
	require.Equal(t, numbers(1100), bodies(f.receive(dead)))
}

func (suite) RejectingWithoutADeadQueueDropsNothing(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{})
	f.send(q, "m")
	requireRefusal(t, q.Reject(f.ctx, "bad", f.receiveOne(q).Receipt), ErrNoDeadQueue, `"work"`)
	require.Equal(t, Stats{InFlight: 1}, f.stats(q))
}

func (suite) RedriveReturnsEachMessageToItsOwnQueue(t *testing.T, f *fixture) {
	dead := f.queue(QueueConfig{Name: "dead", MaxBatch: 2, MaxLength: 1})
	f.send(dead, "never died")
	queues := map[string]*Queue{}
	for _, name := range []string{"full", "gone", "a", "b"} {
		q := f.queue(QueueConfig{Name: name, DeadQueue: "dead", MaxLength: 2})
		f.send(q, name+"1", name+"2")
		require.NoError(t, q.Reject(f.ctx, "bad", receipts(f.receive(q))...))
		queues[name] = q
	}
	f.send(queues["full"], "new")
	require.NoError(t, f.DeleteQueue(f.ctx, "gone"))

	moved, err := dead.Redrive(f.ctx)
	requireRefusal(t, err, ErrUnroutable, "no queue to go back to")
	require.Equal(t, 5, moved)
	require.Equal(t, []string{"new#1", "full1#1"}, counted(f.receive(queues["full"])))
	require.Equal(t, []string{"b1#1", "b2#1"}, counted(f.receive(queues["b"])))
	require.Empty(t, f.receiveOne(queues["a"]).DeadFrom)
	require.Equal(t, Stats{Ready: 4}, f.stats(dead))

	require.Equal(t, []string{"never died#1"}, counted([]Delivery{f.receiveOne(dead)}))
	requireRefusal(t, errorOf(dead.Redrive(f.ctx)), ErrFull, `"full"`)
	f.receiveOne(dead)
	requireRefusal(t, errorOf(dead.Redrive(f.ctx)), ErrNoQueue, `"gone"`)
}

func (suite) AMessageThatDiedTwiceGoesBackOneStepAtATime(t *testing.T, f *fixture) {
	second, dead := f.withDead(QueueConfig{Name: "second"})
	first := f.queue(QueueConfig{Name: "first", DeadQueue: "second"})
	f.send(first, "m")
	require.NoError(t, first.Reject(f.ctx, "one", f.receiveOne(first).Receipt))
	require.NoError(t, second.Reject(f.ctx, "two", f.receiveOne(second).Receipt))
	require.NoError(t, errorOf(dead.Redrive(f.ctx)))
	require.Equal(t, 1, f.stats(second).Ready)
	require.NoError(t, errorOf(second.Redrive(f.ctx)))
	require.Equal(t, []string{"m#1"}, counted(f.receive(first)))
}

package consumer_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/testing/testkit"
	"github.com/sluice/sluice/internal/track"
	"github.com/sluice/sluice/sluicetest"
)

// These tests are about what can happen to a partition's log.

func TestOffsetsThatCompactionRemovedAreCommittedOver(t *testing.T) {
	inEveryOrderFaked(t, 1, func(r *rig) {
		r.topic = r.env.Name("compacted")
		require.NoError(r, r.env.FakeKafka.CreateTopic(r.topic, 1, map[string]string{"cleanup.policy": "compact"}))
		r.write(0, "a:0", "b:1", "b:2", "b:3", "b:4", "b:5", "c:6", "c:7", "c:8")
		r.write(0, "c:9")
		r.env.FakeKafka.Compact()
		r.start(r.config(nil))
		r.catchUp()
		assert.EqualValues(r, 10, r.commit(0).At)
		assert.Subset(r, r.snapshot(&r.handled), []string{"a:0", "b:5", "c:9"})
		assert.Zero(r, r.callsOf("b:1"))
	})
}

func TestTransactionsLeaveNoLagAndShowNoMarkerOrAbortedRecord(t *testing.T) {
	inEveryOrder(t, 1, func(r *rig) {
		m := r.start(r.config(nil))
		writer := testkit.Client(r, r.env, kgo.TransactionalID(r.env.Name("writer")))
		for i, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
			require.NoError(r, writer.BeginTransaction())
			require.NoError(r, writer.ProduceSync(r.ctx, r.record(0, fmt.Sprint("committed=", end))).FirstErr())
			require.NoError(r, writer.EndTransaction(r.ctx, end))
			r.await("the marker is committed", func() bool { return r.commit(0).At == int64(2*i+2) })
			assert.Zero(r, m.Stats().Partitions[0].Lag)
		}
		r.requireHandled("committed=true")
	})
}

func TestRetentionThatPassesTheGroupIsReported(t *testing.T) {
	inEveryOrder(t, 1, func(r *rig) {
		r.write(0, "read")
		first := r.start(r.config(nil))
		r.catchUp()
		require.NoError(r, first.stop())
		r.write(0, "expired", "survives")
		deleted, err := r.admin.DeleteRecords(r.ctx, kadm.Offsets{r.topic: {0: {Topic: r.topic, At: 2}}})
		require.NoError(r, cmp.Or(err, deleted.Error()))
		r.start(r.config(nil))
		r.catchUp()
		r.requireHandled("read", "survives")
		r.log.Await(r, "msg=records_expired_unread group="+r.group+" topic="+r.topic+" partition=0 offset=1 resumed_at=2")
	})
}

func TestALogThatEndsBelowTheCommitIsReportedAndReadAgain(t *testing.T) {
	inEveryOrder(t, 1, func(r *rig) {
		r.write(0, "a", "b")
		require.NoError(r, r.admin.CommitAllOffsets(r.ctx, r.group, kadm.Offsets{r.topic: {0: {Topic: r.topic, At: 50, LeaderEpoch: -1}}}))
		r.start(r.config(nil))
		r.await("the commit falls", func() bool { return r.commit(0).At == 2 })
		r.requireHandled("a", "b")
		r.log.Await(r, "msg=log_truncated")
	})
}

// The group read offsets 2 and 3 from the leader of epoch 1. The leader of epoch 0 had meanwhile taken
// other records at those offsets, and is elected again.
func TestRecordsThatADeposedLeaderTookAreHandledWhenItIsElectedAgain(t *testing.T) {
	for name, taken := range map[string]int{"fewer than were read": 1, "more than were read": 5} {
		t.Run(name, func(t *testing.T) {
			r, cluster := clusterRig(t, 2, 1)
			r.write(0, "read0", "read1")
			r.write(0, series("taken", taken)...)
			epoch := cluster.PartitionInfo(r.topic, 0).Epoch
			require.NoError(t, cmp.Or(cluster.MoveTopicPartition(r.topic, 0, 1), cluster.MoveTopicPartition(r.topic, 0, 0)))
			r.write(0, "new")

			described, err := kafka.Describe(r.ctx, testkit.Client(t, r.env), r.topic)
			require.NoError(t, err)
			read := track.New[struct{}](track.Unknown)
			read.Add(track.Range{From: 0, To: 2}, epoch, nil, struct{}{})
			read.Add(track.Range{From: 2, To: 4}, epoch+1, nil, struct{}{})
			metadata, _ := read.Metadata(track.Log{ClusterID: described.ClusterID, TopicID: described.Topics[r.topic].TopicID}, track.MaxMetadata)
			commit := kadm.Offset{Topic: r.topic, At: 4, LeaderEpoch: epoch + 1, Metadata: metadata}
			require.NoError(t, r.admin.CommitAllOffsets(r.ctx, r.group, kadm.Offsets{r.topic: {0: commit}}))

			r.start(r.config(nil))
			r.await("the last record is handled", func() bool { return r.callsOf("new") > 0 })
			r.requireHandled(append(series("taken", taken), "new")...)
			r.log.Await(t, "msg=log_truncated group="+r.group+" topic="+r.topic+" partition=0 offset=2 had_read_to=4")
		})
	}
}

func (r *rig) recreateTopic() {
	_, err := r.admin.DeleteTopic(r.ctx, r.topic)
	require.NoError(r, err)
	client := testkit.Client(r, r.env)
	r.await("the topic is made again", func() bool {
		_, err := r.admin.CreateTopic(r.ctx, 1, -1, nil, r.topic)
		return err == nil
	})
	require.NoError(r, kafka.RequireTopics(r.ctx, client, r.topic))
}

func TestATopicThatIsRecreatedUnderARunningConsumerIsReportedAndRead(t *testing.T) {
	inEveryOrder(t, 1, func(r *rig) {
		r.write(0, series("old", 3)...)
		r.start(r.config(nil))
		r.catchUp()
		r.recreateTopic()
		r.write(0, series("new", 5)...)
		r.awaitHandled(8)
		r.await("the new records are committed", func() bool { return r.commit(0).At == 5 })
		r.requireHandled(append(series("old", 3), series("new", 5)...)...)
		r.log.Await(r, "msg=topic_deleted_or_recreated")
	})
}

func TestACommitMadeForAnEarlierTopicOfTheSameNameSkipsNothing(t *testing.T) {
	inEveryOrder(t, 1, func(r *rig) {
		r.write(0, series("old", 4)...)
		r.finishAllBut(1+r.unlessByPartition(2), "old1")
		stale := r.commit(0)
		r.recreateTopic()
		r.write(0, series("new", 4)...)
		require.NoError(r, r.admin.CommitAllOffsets(r.ctx, r.group, kadm.Offsets{r.topic: {0: stale}}))
		r.start(r.config(nil))
		r.catchUp()
		assert.Subset(r, r.snapshot(&r.handled), series("new", 4))
		r.log.Await(r, "msg=topic_deleted_or_recreated")
	})
}

// The records are 10 KB and compress a hundredfold. The test measures the heap,
// so it runs alone.
func TestAStuckRecordAndAFloodStayWithinTheBudgetWhileOthersDrain(t *testing.T) {
	t.Run("large records", func(t *testing.T) { floodBehindAStuckRecord(t, 10<<10) })
	t.Run("small records", func(t *testing.T) { floodBehindAStuckRecord(t, 400) })
}

func floodBehindAStuckRecord(t *testing.T, size int) {
	const budget = 4 << 20
	flood := 10 * budget / size
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for order := range consumer.Unordered + 1 {
		r := newRig(t, sluicetest.New(t), 2)
		r.order = order
		writer := testkit.Client(t, r.env, kgo.ProducerBatchCompression(kgo.ZstdCompression()))
		records := make([]*kgo.Record, 2*flood)
		for i := range records {
			records[i] = &kgo.Record{Topic: r.topic, Partition: int32(i / flood), Key: []byte("k"), Value: bytes.Repeat([]byte("x"), size)}
		}
		require.NoError(t, writer.ProduceSync(r.ctx, records...).FirstErr())
		writer.Close()
		clear(records)
		before := heap()

		stuck := r.gate()
		var handled [2]atomic.Int32
		cfg := r.config(nil)
		cfg.BufferBytes, cfg.Concurrency = budget, 1000
		cfg.Handler = func(_ context.Context, m *message) error {
			if m.Partition == 0 && (m.Offset == 0 || order == consumer.Unordered && m.Offset%20 == 0) {
				<-stuck.opened
			}
			handled[m.Partition].Add(1)
			return nil
		}
		m := r.start(cfg)
		r.await("the other partition drains", func() bool {
			require.LessOrEqual(t, m.Stats().BufferedBytes, budget+2*size)
			return r.commit(1).At == int64(flood)
		})
		r.await("the lag of the stuck one is known", func() bool { return m.Stats().Partitions[0].Lag == int64(flood) })
		var grown int
		r.await("nothing is handled while the heap is measured", func() bool {
			calls := handled[0].Load()
			grown = heap() - before // it would include what was allocated meanwhile
			return handled[0].Load() == calls
		})
		assert.Less(t, grown, 2*budget, "in order %d, the client holds no fetch now, and needs less than the budget again", order)
		stuck.open()
		r.catchUp()
		require.NoError(t, m.stop())
		assert.Equal(t, []int{flood, flood}, []int{int(handled[0].Load()), int(handled[1].Load())})
	}
}

func TestRecordsFarLargerThanThoseBeforeAreFetchedAgainRatherThanHeld(t *testing.T) {
	inEveryOrder(t, 1, func(r *rig) {
		const budget, size = 256 << 10, 100 << 10
		want := series("k:", 2000)
		for i := range 40 {
			want = append(want, fmt.Sprint("k:", i, strings.Repeat("x", size/2)))
		}
		r.write(0, want...)
		var m *member
		started := r.gate()
		cfg := r.config(func(context.Context, *message) error {
			<-started.opened
			assert.LessOrEqual(r, m.Stats().BufferedBytes, budget+2*size)
			return nil
		})
		cfg.BufferBytes = budget
		m = r.start(cfg)
		started.open()
		r.catchUp()
		r.requireHandled(want...)
	})
}

func TestManyPartitionsOfRecordsLargerThanTheirSharesStayWithinTheBudget(t *testing.T) {
	r := parallelRig(t, 16)
	const budget, size = 256 << 10, 100 << 10
	var want []string
	for p := range 16 {
		want = append(want, fmt.Sprint(p, ":", strings.Repeat("x", size/2)))
		r.write(p, want[p])
	}
	all := r.gate()
	var m *member
	cfg := r.config(func(context.Context, *message) error {
		<-all.opened
		assert.LessOrEqual(t, m.Stats().BufferedBytes, budget+size+1024)
		return nil
	})
	cfg.BufferBytes = budget
	m = r.start(cfg)
	r.await("the buffer fills", func() bool { return m.Stats().BufferedBytes >= budget })
	all.open()
	r.catchUp()
	r.requireHandled(want...)
}

package consumer_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/internal/testing/servers"
	"github.com/sluice/sluice/internal/testing/testkit"
	"github.com/sluice/sluice/sluicetest"
)

func with(cfg config, opts ...kgo.Opt) config {
	cfg.Options = append(slices.Clone(cfg.Options), opts...)
	return cfg
}

var protocols = map[string][]kgo.Opt{
	"Cooperative": nil,
	"Eager":       {kgo.Balancers(kgo.RangeBalancer())},
	"KIP848":      {kgo.ServerSideBalancer()},
}

func inProtocols(t *testing.T, names []string, partitions int, test func(*rig, []kgo.Opt)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) { inEveryOrder(t, partitions, func(r *rig) { test(r, protocols[name]) }) })
	}
}

func TestTwentyRebalancesWithWorkQueuedRepeatAndReorderNothing(t *testing.T) {
	inProtocols(t, []string{"Cooperative", "Eager", "KIP848"}, 4, func(r *rig, protocol []kgo.Opt) {
		want := r.writeKeyed(4, 30, 1500)
		var hurry atomic.Bool
		cfg := with(r.config(r.exclusive(func(context.Context, *message) error {
			if !hurry.Load() {
				time.Sleep(rand.N(30 * time.Millisecond))
			}
			return nil
		})), protocol...)
		cfg.Concurrency = 4
		stayer := r.start(cfg)
		for range 10 { // each of which is two
			visitor := r.start(cfg)
			r.await("the visitor has partitions", func() bool { return visitor.owns() == 2 })
			require.NoError(r, visitor.stop())
			r.await("they are back", func() bool { return stayer.owns() == 4 })
		}
		hurry.Store(true)
		r.catchUp()
		r.requireHandled(want...)
		stats := stayer.Stats()
		assert.Zero(r, stats.BusyWorkers+stats.BufferedBytes)
	})
}

func TestOnlyRevokedPartitionsDrain(t *testing.T) {
	inProtocols(t, []string{"Cooperative", "KIP848"}, 2, func(r *rig, protocol []kgo.Opt) {
		r.write(0, "slow0")
		r.write(1, "slow1")
		gates := [2]gate{r.gate(), r.gate()}
		cfg := with(r.config(func(ctx context.Context, m *message) error { return gates[m.Partition].holds("slow0", "slow1")(ctx, m) }), protocol...)
		cfg.DrainTimeout = time.Minute
		r.start(cfg)
		r.awaitCall("slow0")
		r.awaitCall("slow1")
		second := r.start(cfg)
		r.log.Await(r, "msg=partitions_revoked")
		revoked := 0
		if strings.Contains(r.log.String(), `partitions=[`+r.topic+`/1]`) {
			revoked = 1
		}

		gates[1-revoked].open()
		r.write(1-revoked, "flows")
		r.write(revoked, "waits")
		r.awaitCall("flows")
		assert.Zero(r, second.owns()+r.callsOf("waits"))
		gates[revoked].open()
		r.catchUp()
		r.requireHandled("slow0", "slow1", "flows", "waits")
		assert.EqualValues(r, 1, second.Stats().Handled)
	})
}

func TestAHandlerThatOutlastsTheRebalanceIsCancelledInTimeAndBlamedForNothing(t *testing.T) {
	inEveryOrder(t, 2, func(r *rig) {
		r.write(0, "a:0", "a:slow")
		r.write(1, "b:0", "b:slow")
		slow := r.gate()
		cfg := r.withRouter(with(r.config(slow.holds("a:slow", "b:slow")), kgo.RebalanceTimeout(6*time.Second)))
		cfg.MaxAttempts, cfg.CommitInterval = 1, time.Hour
		first := r.start(cfg)
		r.awaitCall("a:slow")
		r.awaitCall("b:slow")
		r.start(cfg)
		r.await("the second member has a slow one", func() bool { return r.callsOf("a:slow")+r.callsOf("b:slow") == 3 })
		assert.Equal(r, consumer.Counts{Handled: 2}, first.Stats().Counts)
		assert.NotContains(r, r.log.String(), "partitions_lost")
		slow.open()
		r.awaitHandled(4)
		r.requireHandled("a:0", "a:slow", "b:0", "b:slow")
	})
}

func TestAResultThatComesAfterItsPartitionLeftAndCameBackMovesNoOffset(t *testing.T) {
	inEveryOrder(t, 1, func(r *rig) {
		r.write(0, "a")
		late, again := r.gate(), r.gate()
		cfg := with(r.config(func(ctx context.Context, m *message) error {
			if r.callsOf("a") == 1 {
				<-late.opened // deaf to its context
				return nil
			}
			return again.holds("a")(ctx, m)
		}), kgo.Balancers(kgo.RangeBalancer()), kgo.RebalanceTimeout(8*time.Second))
		cfg.DrainTimeout = time.Millisecond
		m := r.start(cfg)
		r.awaitCall("a")
		passerby := testkit.Client(r, r.env, kgo.ConsumerGroup(r.group), kgo.ConsumeTopics(testkit.Topic(r, r.env, 1)), kgo.Balancers(kgo.RangeBalancer()))
		r.await("the record comes again", func() bool { return r.callsOf("a") == 2 })
		late.open()
		r.await("the late result is in", func() bool { return m.Stats().BusyWorkers == 1 })
		assert.Equal(r, consumer.WaitHandler, m.oldest().WaitsFor)
		require.NoError(r, m.stop())
		passerby.Close()
		assert.EqualValues(r, 0, r.commit(0).At)
	})
}

func TestAPartitionWhoseFetchingWasPausedDrainsWhenAssignedAgain(t *testing.T) {
	inEveryOrder(t, 2, func(r *rig) {
		want := r.writeKeyed(2, 10, 3000)
		cfg := r.config(nil)
		cfg.BufferBytes = 64 << 10
		m, err := consumer.New(r.env.Kafka, cfg)
		require.NoError(r, err)
		m.Pause()
		full := r.run(m)
		r.await("the buffer fills", func() bool { return full.Stats().BufferedBytes > 32<<10 })
		r.await("it waits", func() bool { return full.oldest().WaitsFor == consumer.WaitResume })

		visitor, err := consumer.New(r.env.Kafka, with(cfg, kgo.Balancers(kgo.RangeBalancer())))
		require.NoError(r, err)
		visitor.Pause()
		visit := r.run(visitor)
		r.await("a partition moves", func() bool { return visit.owns() == 1 })
		require.NoError(r, visit.stop())
		assert.Empty(r, r.snapshot(&r.calls))
		full.Resume()
		r.catchUp()
		r.requireHandled(want...)
	})
}

func TestAStaticMemberKeepsItsPartitionsAcrossARestart(t *testing.T) {
	r := parallelRig(t, 2)
	static := func(id string) config { return with(r.config(nil), kgo.InstanceID(id)) }
	a, b := r.start(static("a")), r.start(static("b"))
	r.await("they share", func() bool { return a.owns() == 1 && b.owns() == 1 })
	had := a.Stats().Partitions[0].Partition
	require.NoError(t, a.stop())
	r.write(int(had), "kept")
	a = r.start(static("a"))
	r.catchUp()
	assert.EqualValues(t, 1, a.Stats().Handled)

	r.start(static("a"))
	assert.ErrorIs(t, a.wait(), kerr.FencedInstanceID, "a second process with its id replaces it")
}

func TestLostPartitionsAreCancelledAtOnce(t *testing.T) {
	inEveryOrderFaked(t, 1, func(r *rig) {
		r.write(0, "a")
		slow := r.gate()
		cfg := r.withRouter(r.config(slow.holds("a")))
		cfg.DrainTimeout, cfg.MaxAttempts = time.Hour, 1
		r.start(cfg)
		r.awaitCall("a")
		r.env.FakeKafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, TopLevel: true, Err: kerr.IllegalGeneration})
		r.await("the record comes again", func() bool { return r.callsOf("a") == 2 })
		slow.open()
		r.catchUp()
		r.requireHandled("a")
	})
}

func TestNothingStartsOnceTheSessionMayHaveExpired(t *testing.T) {
	r := newRig(t, sluicetest.NewInProcess(t), 1)
	t.Parallel()
	m := r.start(with(r.config(nil), kgo.SessionTimeout(2*time.Second)))
	r.write(0, "before")
	r.catchUp()
	refusal := r.env.FakeKafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Count: -1})
	lapsed := time.After(2 * time.Second)
	r.awaitUnready(m, "commits")
	<-lapsed
	r.write(0, "after")
	r.await("it waits", func() bool { return m.oldest().WaitsFor == consumer.WaitDependency })
	assert.Zero(t, r.callsOf("after"))
	refusal.Remove()
	r.catchUp()
	r.requireHandled("before", "after")
}

func TestTakingOverARunningGroupOfLibrdkafkaMembers(t *testing.T) {
	testkit.NeedRealServers(t)
	r := parallelRig(t, 4)
	var theirs testkit.Buffer
	kcat := exec.CommandContext(r.ctx, "kcat", "-u", "-q", "-b", r.env.Kafka.Brokers[0], "-G", r.group,
		"-X", "auto.offset.reset=earliest", "-X", "heartbeat.interval.ms=100", r.topic)
	kcat.Stdout = &theirs
	servers.DieWithParent(kcat)
	require.NoError(t, kcat.Start(), "kcat must be installed")
	var want []string
	phase := func(name string) {
		for p := range 4 {
			want = append(want, fmt.Sprint(name, p))
			r.write(p, want[len(want)-1])
		}
		r.await("all are read", func() bool { return len(strings.Fields(theirs.String()))+len(r.snapshot(&r.handled)) >= len(want) })
	}

	phase("alone")
	m := r.start(r.config(nil))
	r.await("they share", func() bool { return m.owns() == 2 })
	phase("shared")
	assert.Len(t, r.snapshot(&r.handled), 2)
	require.NoError(t, kcat.Process.Signal(os.Interrupt))
	require.NoError(t, kcat.Wait())
	phase("ours")
	r.catchUp()
	assert.ElementsMatch(t, want, append(strings.Fields(theirs.String()), r.snapshot(&r.handled)...))
}

func TestWhileTheGroupWaitsForASlowMemberCommitsGoOnAndAStopLeavesIt(t *testing.T) {
	r := parallelRig(t, 1)
	m := r.start(r.config(nil))
	r.awaitReady(m)
	elsewhere, joined, slow := testkit.Topic(t, r.env, 1), r.gate(), r.gate()
	join := func(opts ...kgo.Opt) {
		testkit.Client(t, r.env, append(opts, kgo.ConsumerGroup(r.group), kgo.ConsumeTopics(elsewhere))...)
	}
	join(kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {
		joined.open()
		<-slow.opened // it cannot join again until this returns
	}))
	defer slow.open()
	<-joined.opened
	join()
	r.await("the group waits", func() bool {
		groups, _ := r.admin.DescribeGroups(r.ctx, r.group)
		return groups[r.group].State == "PreparingRebalance"
	})
	for i := range 10 { // by when this member is waiting too
		r.write(0, fmt.Sprint(i))
		r.catchUp()
	}
	members := func() int {
		groups, err := r.admin.DescribeGroups(r.ctx, r.group)
		require.NoError(t, err)
		return len(groups[r.group].Members)
	}
	require.Equal(t, 3, members())
	require.NoError(t, m.stop())
	require.Equal(t, 2, members(), "the others would wait for its session to time out")
}

func TestARunningHandlerIsCancelledOnceTheSessionMayHaveExpired(t *testing.T) {
	inEveryOrderFaked(t, 1, func(r *rig) {
		r.write(0, "a")
		cancelled := r.gate()
		r.start(with(r.config(func(ctx context.Context, _ *message) error {
			<-ctx.Done()
			cancelled.open()
			return nil
		}), kgo.SessionTimeout(2*time.Second)))
		r.awaitCall("a")
		refusal := r.env.FakeKafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Count: -1})
		<-cancelled.opened
		refusal.Remove()
		r.catchUp()
	})
}

func TestAMemberThatIsDroppedDuringAHandoverCancelsItsCalls(t *testing.T) {
	inEveryOrderFaked(t, 2, func(r *rig) {
		r.write(0, "0:slow")
		r.write(1, "1:slow")
		var cancelled atomic.Int32
		cfg := r.config(func(ctx context.Context, _ *message) error {
			if cancelled.Load() >= 2 {
				return nil
			}
			<-ctx.Done()
			cancelled.Add(1)
			return ctx.Err()
		})
		cfg.DrainTimeout = time.Hour
		cfg = with(cfg, kgo.SessionTimeout(2*time.Second), kgo.RebalanceTimeout(time.Hour))
		r.start(cfg)
		r.awaitCall("0:slow")
		r.awaitCall("1:slow")
		r.start(cfg)
		r.log.Await(r, "msg=partitions_revoked")
		var refused atomic.Bool // once, so that the next commit would renew the proof
		r.env.FakeKafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownMemberID, Count: -1, When: func(kmsg.Request) bool {
			return !refused.Swap(true)
		}})
		r.await("both calls are cancelled", func() bool { return cancelled.Load() >= 2 })
		r.catchUp()
	})
}

func TestAMemberThatWasDroppedDuringAHandoverStopsTryingToCommit(t *testing.T) {
	inEveryOrderFaked(t, 2, func(r *rig) {
		r.write(0, "slow0")
		r.write(1, "slow1")
		slow := r.gate()
		cfg := r.config(slow.holds("slow0", "slow1"))
		cfg.DrainTimeout, cfg.CommitInterval = time.Minute, time.Hour
		r.start(cfg)
		r.awaitCall("slow0")
		r.awaitCall("slow1")
		r.start(cfg)
		r.log.Await(r, "msg=partitions_revoked")
		var refused atomic.Int32
		r.env.FakeKafka.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownMemberID, Count: -1, When: func(kmsg.Request) bool {
			return refused.Add(1) <= 100
		}})
		slow.open()
		r.log.Await(r, "msg=handover_incomplete")
		refused.Store(100)
		r.catchUp()
	})
}

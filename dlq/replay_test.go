package dlq_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/dlq"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/testkit"
	"github.com/sluice/sluice/sluicetest"
)

func TestAReplayWithinTheDedupTTLRunsTheHandler(t *testing.T) {
	r := newRig(t, sluicetest.New)
	store, err := dedup.NewRedis(r.env.Redis, dedup.RedisConfig{Prefix: r.dead})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	r.write("a")
	m := r.start(r.newGroup(), always(errBoom), func(cfg *consumer.Config[[]byte]) {
		cfg.Dedup = consumer.Dedup[[]byte]{Store: store, ID: func(m *message) string { return string(m.Value) }}
	})
	m.settle()
	m.fixed.Store(true)
	r.replay(dlq.ReplayConfig{Filter: dlq.Filter{Group: m.group}})
	m.settle()
	r.write("a") // the replay was marked in the source's scope
	m.settle()
	assert.Equal(t, consumer.Counts{Handled: 1, Duplicates: 1, Failed: 1, DeadLettered: 1}, m.Stats().Counts)
}

func TestAReplayIntoAHandlerThatIsStillBrokenEnds(t *testing.T) {
	r := newRig(t, sluicetest.New)
	r.write("a", "b", "c")
	m := r.start(r.newGroup(), always(sluice.Permanent(errBoom)), nil)
	m.settle()
	filter := dlq.Filter{Group: m.group}
	assert.Equal(t, dlq.Report{Replayed: 3}, r.replay(dlq.ReplayConfig{Filter: filter, Rate: 5}))
	m.settle()
	letters := r.letters(filter)
	require.Len(t, letters, 6)
	assert.True(t, letters[5].FailedAgain)
	assert.Equal(t, r.source, letters[5].Origin.Topic)
	assert.Equal(t, dlq.Report{Replayed: 3, AlreadyReplayed: 3}, r.replay(dlq.ReplayConfig{Filter: filter}))
}

func TestOnlyTheGroupThatFailedSeesTheRetryAndTheReplay(t *testing.T) {
	r := newRig(t, sluicetest.New, time.Millisecond)
	r.write("a")
	failing, healthy := r.start(r.newGroup(), always(errBoom), nil), r.start(r.newGroup(), always(nil), nil)
	failing.settle()
	failing.fixed.Store(true)
	assert.Zero(t, r.replay(dlq.ReplayConfig{Filter: dlq.Filter{Group: healthy.group}}))
	r.replay(dlq.ReplayConfig{Filter: dlq.Filter{Group: failing.group}})
	failing.settle()
	healthy.settle()
	assert.Len(t, failing.messages(), 3)
	assert.Len(t, healthy.messages(), 1)
}

func TestARunningConsumerFindsAReplayTopicThatIsMadeLater(t *testing.T) {
	r := newRig(t, sluicetest.New)
	require.NoError(t, kafka.CreateTopics(r.ctx, testkit.Client(t, r.env), 1, nil, r.dead))
	r.write("a")
	m := r.start(r.env.Name("group"), always(errBoom), nil)
	require.NoError(t, r.env.WaitCaughtUp(r.ctx, m.group, r.source))
	m.fixed.Store(true)
	assert.Equal(t, dlq.Report{Replayed: 1}, r.replay(dlq.ReplayConfig{Filter: dlq.Filter{Group: m.group}, DryRun: true}))
	r.replay(dlq.ReplayConfig{Filter: dlq.Filter{Group: m.group}})
	m.settle()
	assert.EqualValues(t, 1, m.Stats().Handled)
	assert.NotContains(t, r.log.String(), "UNKNOWN_TOPIC", "its absence is not worth a line")
}

func numbered(from, to int) (records []sluice.Record) {
	for i := from; i < to; i++ {
		records = append(records, sluice.Record{Position: sluice.Position{Topic: "source", Offset: int64(i)}, Key: []byte(strconv.Itoa(i)), Value: []byte("v")})
	}
	return records
}

func TestFiltersPickLettersAndNoneIsReplayedTwice(t *testing.T) {
	r := newRig(t, sluicetest.New)
	group := r.newGroup()
	r.route(group, errors.New("card declined"), numbered(0, 4)...)
	split := r.letters(dlq.Filter{})[0].FailedAt.Add(time.Millisecond)
	testkit.Eventually(t, "the clock moves on", func() bool { return time.Now().After(split) })
	r.route(group, errBoom, numbered(4, 10)...)
	r.route("another", errBoom, numbered(10, 11)...)
	assert.Len(t, r.letters(dlq.Filter{}), 11)
	assert.Len(t, r.letters(dlq.Filter{Group: group, Since: split}), 6)

	for _, step := range []struct {
		filter dlq.Filter
		want   dlq.Report
	}{
		{dlq.Filter{Key: []byte("2")}, dlq.Report{Replayed: 1}},
		{dlq.Filter{Positions: []sluice.Position{{Topic: r.dead, Offset: 5}, {Topic: r.dead, Offset: 99}}}, dlq.Report{Replayed: 1}},
		{dlq.Filter{Positions: []sluice.Position{{Topic: "source", Offset: 5}, {Topic: "source", Offset: 6}}}, dlq.Report{Replayed: 1, AlreadyReplayed: 1}},
		{dlq.Filter{Cause: "declined"}, dlq.Report{Replayed: 3, AlreadyReplayed: 1}},
		{dlq.Filter{Until: split}, dlq.Report{AlreadyReplayed: 4}},
		{dlq.Filter{}, dlq.Report{Replayed: 4, AlreadyReplayed: 6}},
		{dlq.Filter{}, dlq.Report{AlreadyReplayed: 10}},
	} {
		step.filter.Group = group
		assert.Equal(t, step.want, r.replay(dlq.ReplayConfig{Filter: step.filter, DryRun: true}))
		assert.Equal(t, step.want, r.replay(dlq.ReplayConfig{Filter: step.filter}))
	}
	assert.Len(t, testkit.Read(t, r.env, r.router.Routes(group).Replay, 10), 10)
}

func TestAnInterruptedReplayGoesOnWhereItStoppedAndKeepsItsRate(t *testing.T) {
	r := newRig(t, sluicetest.New)
	filter := dlq.Filter{Group: r.newGroup()}
	r.route(filter.Group, errBoom, numbered(0, 1000)...)
	ctx, interrupt := context.WithCancel(r.ctx)
	began, written := time.Now(), 0
	first, err := dlq.Replay(ctx, r.env.Kafka, dlq.ReplayConfig{Topic: r.dead, Filter: filter, Rate: 20, OnLetter: func(dlq.Letter) {
		if written++; written == 11 {
			interrupt()
		}
	}})
	require.ErrorIs(t, err, context.Canceled)
	assert.GreaterOrEqual(t, time.Since(began), 500*time.Millisecond)
	assert.Equal(t, dlq.Report{Replayed: 1000 - first.Replayed, AlreadyReplayed: first.Replayed}, r.replay(dlq.ReplayConfig{Filter: filter}))
}

func TestReadingAMissingTopicNamesIt(t *testing.T) {
	r := newRig(t, sluicetest.New)
	var errs []error
	for _, err := range dlq.Read(r.ctx, r.env.Kafka, r.dead, dlq.Filter{}) {
		errs = append(errs, err)
	}
	require.Len(t, errs, 1)
	assert.ErrorContains(t, errs[0], r.dead+`" does not exist`)
}

package dedup_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/internal/testing/testkit"
	"github.com/sluice/sluice/sluicetest"
)

// swampedClient takes claims and releases in, and answers none.
type swampedClient struct {
	rueidis.Client
	sent chan struct{}
}

func (c swampedClient) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	if verb := cmds[0].Commands()[0]; verb != "HSETNX" && verb != "EVALSHA" {
		return c.Client.DoMulti(ctx, cmds...)
	}
	c.sent <- struct{}{}
	<-ctx.Done()
	return []rueidis.RedisResult{rueidis.NewErrorResult(ctx.Err())}
}

func TestABacklogOfClaimsOrReleasesWaitsOutsideRedisAndHoldsUpNoMark(t *testing.T) {
	t.Parallel()
	env := sluicetest.New(t)
	client := swampedClient{env.Redis, make(chan struct{}, 2)}
	store := newStore(t, client, dedup.RedisConfig{Prefix: env.Name("dedup")})
	ctx, cancel := context.WithCancel(testkit.Context(t))
	var firsts sync.WaitGroup
	defer firsts.Wait()
	defer cancel()
	for _, call := range []func(context.Context, []dedup.Claim) error{store.Claim, store.Release} {
		firsts.Go(func() { assert.Error(t, call(ctx, bid(10_000))) })
		testkit.Receive(t, client.sent)

		briefly, stop := context.WithTimeout(ctx, 20*time.Millisecond)
		err := call(briefly, bid(1))
		stop()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Empty(t, client.sent, "the second call was sent too")
	}
	require.NoError(t, store.Complete(ctx, bid(1)))
}

// forgetfulClient has Redis lose the first claim of a pipeline as soon as it is made.
type forgetfulClient struct{ rueidis.Client }

func (c forgetfulClient) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	if words := cmds[0].Commands(); words[0] == "HSETNX" {
		defer c.Do(ctx, c.B().Del().Key(words[1]).Build())
	}
	return c.Client.DoMulti(ctx, cmds...)
}

func TestOnlyTheFirstCopyIsAcquiredThoughRedisForgetsInMidCall(t *testing.T) {
	t.Parallel()
	env := sluicetest.New(t)
	store := newStore(t, forgetfulClient{env.Redis}, dedup.RedisConfig{Prefix: env.Name("dedup")})
	claims := bid(3)
	claims[1].Key = claims[0].Key
	require.NoError(t, store.Claim(testkit.Context(t), claims))
	require.Equal(t, []dedup.State{dedup.Acquired, dedup.Busy, dedup.Acquired}, []dedup.State{claims[0].State, claims[1].State, claims[2].State})
}

// countingClient counts the fields that it is asked to claim.
type countingClient struct {
	rueidis.Client
	claims *int
}

func (c countingClient) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	for _, cmd := range cmds {
		if cmd.Commands()[0] == "HSETNX" {
			*c.claims++
		}
	}
	return c.Client.DoMulti(ctx, cmds...)
}

func TestAmongManyDuplicatesOnlyTheOtherIdsAreClaimedAndWithTheSameAnswers(t *testing.T) {
	t.Parallel()
	env, ctx, sent := sluicetest.New(t), t.Context(), 0
	store := newStore(t, countingClient{env.Redis, &sent}, dedup.RedisConfig{Prefix: env.Name("dedup"), Lease: time.Hour})
	earlier, claims := bid(42), bid(45)
	require.NoError(t, store.Claim(ctx, earlier))
	require.NoError(t, store.Complete(ctx, earlier[:40]))
	require.NoError(t, store.Release(ctx, earlier[41:]))
	require.NoError(t, store.Claim(ctx, claims[42:43]))
	claims[44].Key = claims[43].Key
	require.NoError(t, store.Claim(ctx, bid(40)))

	sent = 0
	require.NoError(t, store.Claim(ctx, claims))
	require.Equal(t, 4, sent)
	requireStates(t, dedup.Done, claims[:40])
	requireStates(t, dedup.Busy, claims[40:41])
	requireStates(t, dedup.Acquired, claims[41:44]) // released, its own, and new
	requireStates(t, dedup.Busy, claims[44:])
}

// asCluster counts round trips, and passes for a cluster.
type asCluster struct {
	rueidis.Client
	trips atomic.Int64
}

func (*asCluster) Mode() rueidis.ClientMode { return rueidis.ClientModeCluster }

func (c *asCluster) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	c.trips.Add(1)
	return c.Client.DoMulti(ctx, cmds...)
}

// requireMarkedTogether claims 100 ids on a cluster. Whatever then happens to the claims, a few round trips must mark them all.
func requireMarkedTogether(t *testing.T, meanwhile func(context.Context, *dedup.Redis, []dedup.Claim)) {
	env, ctx := sluicetest.New(t), testkit.Context(t)
	cfg, cluster := dedup.RedisConfig{Prefix: env.Name("dedup"), Lease: time.Hour}, &asCluster{Client: env.Redis}
	store, claims := newStore(t, cluster, cfg), bid(100)
	require.NoError(t, store.Claim(ctx, claims))
	meanwhile(ctx, store, claims)
	before := cluster.trips.Load()
	require.NoError(t, store.Complete(ctx, claims))
	require.Less(t, cluster.trips.Load()-before, int64(10), "a copy or a fault would repeat the last ids meanwhile")
	copies := bid(100)
	require.NoError(t, newStore(t, env.Redis, cfg).Claim(ctx, copies))
	requireStates(t, dedup.Done, copies)
}

func TestABatchWhoseLeaseIsNearlyOverIsNotMarkedOneByOne(t *testing.T) {
	t.Parallel()
	requireMarkedTogether(t, func(_ context.Context, _ *dedup.Redis, claims []dedup.Claim) {
		for i := range claims {
			claims[i].Until = time.Now()
		}
	})
}

func TestABatchWhoseClaimsAreLostIsNotMarkedOneByOne(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]struct {
		from, to int
		late     bool
	}{
		"all":                           {0, 100, false},
		"the last few":                  {95, 100, false},
		"outside the sample, when late": {50, 51, true},
	} {
		t.Run(name, func(t *testing.T) {
			requireMarkedTogether(t, func(ctx context.Context, store *dedup.Redis, claims []dedup.Claim) {
				require.NoError(t, store.Release(ctx, claims[lost.from:lost.to]))
				if lost.late {
					now := time.Now() // the same for all, or each would be sampled
					for i := range claims {
						claims[i].Until = now
					}
				}
			})
		})
	}
}

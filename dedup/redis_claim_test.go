package dedup_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/internal/testkit"
	"github.com/sluice/sluice/sluicetest"
)

// swampedClient takes claims in, and answers none.
type swampedClient struct {
	rueidis.Client
	sent chan struct{}
}

func (c swampedClient) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	if cmds[0].Commands()[0] != "HSETNX" {
		return c.Client.DoMulti(ctx, cmds...)
	}
	c.sent <- struct{}{}
	<-ctx.Done()
	return []rueidis.RedisResult{rueidis.NewErrorResult(ctx.Err())}
}

func TestABacklogOfClaimsWaitsOutsideRedisAndHoldsUpNoMark(t *testing.T) {
	t.Parallel()
	env := sluicetest.New(t)
	client := swampedClient{env.Redis, make(chan struct{}, 2)}
	store := newStore(t, client, dedup.RedisConfig{Prefix: env.Name("dedup")})
	ctx, cancel := context.WithCancel(testkit.Context(t))
	var first sync.WaitGroup
	defer first.Wait()
	defer cancel()
	first.Go(func() { assert.Error(t, store.Claim(ctx, bid(10_000))) })
	testkit.Receive(t, client.sent)

	briefly, stop := context.WithTimeout(ctx, 20*time.Millisecond)
	defer stop()
	require.ErrorIs(t, store.Claim(briefly, bid(1)), context.DeadlineExceeded)
	require.Empty(t, client.sent, "the second claim was sent too")
	require.NoError(t, store.Complete(ctx, bid(1)))
}

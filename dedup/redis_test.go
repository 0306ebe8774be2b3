package dedup_test

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/dedup/deduptest"
	"github.com/sluice/sluice/internal/testing/proxy"
	"github.com/sluice/sluice/internal/testing/servers"
	"github.com/sluice/sluice/internal/testing/testkit"
	"github.com/sluice/sluice/sluicetest"
)

func newStore(t *testing.T, client rueidis.Client, cfg dedup.RedisConfig) *dedup.Redis {
	cfg.Logger, _ = testkit.Logger(t)
	store, err := dedup.NewRedis(client, cfg)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return store
}

func openRedis(t *testing.T, cfg dedup.RedisConfig) (*dedup.Redis, *sluicetest.Env) {
	env := sluicetest.New(t)
	cfg.Prefix = env.Name("dedup")
	return newStore(t, env.Redis, cfg), env
}

func dial(t *testing.T, option rueidis.ClientOption) rueidis.Client {
	option.DisableCache = true
	client, err := rueidis.NewClient(option)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func ownRedis(t *testing.T, config ...string) (*servers.Process, rueidis.Client) {
	testkit.NeedRealServers(t)
	server, err := servers.Redis(testkit.Context(t), t.TempDir(), config...)
	require.NoError(t, err)
	t.Cleanup(server.Kill)
	return server, dial(t, rueidis.ClientOption{InitAddress: []string{server.Addr}})
}

// twoProcesses claims and looks up through one store and completes through
// another, so that no answer comes from a cache of the writer's.
type twoProcesses struct {
	dedup.Store
	other dedup.Store
}

func (p twoProcesses) Complete(ctx context.Context, claims []dedup.Claim) error {
	return p.other.Complete(ctx, claims)
}

func conform(t *testing.T, client rueidis.Client, prefix string) {
	require.NoError(t, deduptest.Check(t.Context(), func(ttl, lease time.Duration) (dedup.Store, error) {
		cfg := dedup.RedisConfig{Prefix: prefix, TTL: ttl, Lease: lease}
		return twoProcesses{newStore(t, client, cfg), newStore(t, client, cfg)}, nil
	}))
}

func TestRedis(t *testing.T) {
	t.Parallel()
	env := sluicetest.New(t)
	conform(t, env.Redis, env.Name("dedup"))
}

func TestRedisCluster(t *testing.T) {
	testkit.NeedRealServers(t)
	t.Parallel()
	nodes, err := servers.RedisCluster(testkit.Context(t), t.TempDir())
	require.NoError(t, err)
	t.Cleanup(nodes.Kill)
	client := dial(t, rueidis.ClientOption{InitAddress: nodes.Addrs()})
	require.Len(t, client.Nodes(), 3)
	conform(t, client, "")
}

func TestRedisSentinelFailover(t *testing.T) {
	testkit.NeedRealServers(t)
	t.Parallel()
	ctx := testkit.Context(t)
	nodes, err := servers.RedisSentinel(ctx, t.TempDir())
	require.NoError(t, err)
	t.Cleanup(nodes.Kill)
	client := dial(t, rueidis.ClientOption{InitAddress: nodes.Addrs()[2:], Sentinel: rueidis.SentinelOption{MasterSet: servers.SentinelSet}})
	store := newStore(t, client, dedup.RedisConfig{})
	requireRan(t, true, store, key)
	replica := newStore(t, dial(t, rueidis.ClientOption{InitAddress: nodes.Addrs()[1:2]}), dedup.RedisConfig{})
	testkit.Eventually(t, "the mark is replicated", func() bool {
		state, _ := replica.Lookup(ctx, key)
		return state == dedup.Done
	})

	nodes[0].Kill()
	testkit.Eventually(t, "the replica takes over", func() bool {
		ran, _ := dedup.Do(ctx, store, dedup.Key{ID: "after"}, succeed)
		return ran
	})
	requireRan(t, false, store, key)
}

func bid(n int) []dedup.Claim {
	claims, batch := make([]dedup.Claim, n), dedup.NewBatch()
	for i := range claims {
		claims[i] = dedup.Claim{Key: dedup.Key{Scope: "golden", ID: strconv.Itoa(i)}, Token: dedup.Token{Batch: batch, Index: uint16(i)}}
	}
	return claims
}

func requireStates(t *testing.T, want dedup.State, claims []dedup.Claim) {
	t.Helper()
	for _, c := range claims {
		require.Equal(t, want, c.State, "id %s", c.Key.ID)
	}
}

func TestAClaimWhoseReplyWasLostWinsWhenSentAgain(t *testing.T) {
	t.Parallel()
	env := sluicetest.New(t)
	wire, err := proxy.Start(env.RedisOption.InitAddress[0])
	require.NoError(t, err)
	t.Cleanup(wire.Close)
	cfg, claims := dedup.RedisConfig{Prefix: env.Name("dedup"), Lease: time.Hour}, bid(3)
	direct := newStore(t, env.Redis, cfg)
	store := newStore(t, dial(t, rueidis.ClientOption{InitAddress: []string{wire.Addr()}, ForceSingleClient: true, PipelineMultiplex: -1}), cfg)

	wire.Mute()
	failed := make(chan error)
	go func() { failed <- store.Claim(t.Context(), claims) }()
	testkit.Eventually(t, "the claim arrives", func() bool {
		state, _ := direct.Lookup(t.Context(), claims[2].Key)
		return state == dedup.Busy
	})
	wire.Heal()
	require.ErrorContains(t, <-failed, wire.Addr())
	testkit.Eventually(t, "the claim is sent again", func() bool { return store.Claim(t.Context(), claims) == nil })
	requireStates(t, dedup.Acquired, claims)
}

func TestFlushedScriptsAreLoadedAgain(t *testing.T) {
	t.Parallel()
	server, client := ownRedis(t)
	store, claims := newStore(t, client, dedup.RedisConfig{}), bid(40)
	for _, call := range []func(context.Context, []dedup.Claim) error{store.Claim, store.Release, store.Claim, store.Renew, store.Complete} {
		_, err := server.Command(t.Context(), "SCRIPT", "FLUSH")
		require.NoError(t, err)
		require.NoError(t, call(t.Context(), claims))
	}
	requireRan(t, false, store, claims[39].Key)
}

func TestAFullRedisIsAnErrorAndNeverADuplicate(t *testing.T) {
	t.Parallel()
	server, client := ownRedis(t)
	store, claims := newStore(t, client, dedup.RedisConfig{}), bid(40)
	require.NoError(t, store.Claim(t.Context(), claims))
	_, err := server.Command(t.Context(), "CONFIG", "SET", "maxmemory", "1")
	require.NoError(t, err)
	for _, n := range []int{1, 3, 40} {
		assert.ErrorContains(t, store.Complete(t.Context(), claims[:n]), "OOM")
	}
	assert.ErrorContains(t, store.Claim(t.Context(), bid(1)), "OOM")
}

func TestSweepingDropsExpiredIDsAndKeepsThoseOfALongerTTL(t *testing.T) {
	t.Parallel()
	_, client := ownRedis(t)
	ctx := t.Context()
	lasting := newStore(t, client, dedup.RedisConfig{})
	claims := bid(40)
	require.NoError(t, lasting.Claim(ctx, claims))
	require.NoError(t, lasting.Complete(ctx, claims))
	hash, err := client.Do(ctx, client.B().Keys().Pattern("*}:??").Build()).AsStrSlice()
	require.NoError(t, err)
	require.Len(t, hash, 40)
	// An id that expired in 1970, in a hash that has lost its expiry.
	require.NoError(t, client.Do(ctx, client.B().Hset().Key(hash[0]).FieldValue().FieldValue("old", "\x00\x00\x00\x01").Build()).Error())
	require.NoError(t, client.Do(ctx, client.B().Persist().Key(hash[0]).Build()).Error())

	brief := newStore(t, client, dedup.RedisConfig{TTL: time.Second, Lease: time.Second})
	testkit.Eventually(t, "the hash is swept", func() bool {
		n, _ := client.Do(ctx, client.B().Hlen().Key(hash[0]).Build()).AsInt64()
		return n == 1
	})
	for _, c := range claims {
		requireRan(t, false, brief, c.Key)
	}
	life, err := client.Do(ctx, client.B().Ttl().Key(hash[0]).Build()).AsInt64()
	require.NoError(t, err)
	assert.Greater(t, life, int64(23*60*60))
}

func TestEveryKeyExpires(t *testing.T) {
	t.Parallel()
	env := sluicetest.NewInProcess(t)
	store, claims := newStore(t, env.Redis, dedup.RedisConfig{}), bid(50)
	require.NoError(t, store.Claim(t.Context(), claims))
	require.NoError(t, store.Complete(t.Context(), claims))
	require.Len(t, env.FakeRedis.Keys(), 51)
	for _, key := range env.FakeRedis.Keys() {
		assert.Greater(t, env.FakeRedis.TTL(key), 23*time.Hour, key)
	}
}

// The fixture holds what version 1 stored at its time for ids 0 to 34 of scope
// "golden": 0 to 31 done by a receipt, 32 done alone, 33 claimed and 34 released.
func TestVersion1IsWrittenAndRead(t *testing.T) {
	t.Parallel()
	type dump map[string]map[string]string // key, field or "" for a string, value; the last two in hex
	text, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	var golden dump
	require.NoError(t, json.Unmarshal(text, &golden))
	unhex := func(s string) string {
		b, err := hex.DecodeString(s)
		require.NoError(t, err)
		return string(b)
	}
	open := func() (*dedup.Redis, *sluicetest.Env) {
		env := sluicetest.NewInProcess(t)
		env.FakeRedis.SetTime(time.Unix(1_800_000_000, 0))
		return newStore(t, env.Redis, dedup.RedisConfig{Lease: time.Hour}), env
	}

	reader, env := open()
	for key, fields := range golden {
		for field, value := range fields {
			if field == "" {
				require.NoError(t, env.FakeRedis.Set(key, unhex(value)))
			} else {
				env.FakeRedis.HSet(key, unhex(field), unhex(value))
			}
		}
	}
	claims := bid(35)
	require.NoError(t, reader.Claim(t.Context(), claims))
	requireStates(t, dedup.Done, claims[:33])
	requireStates(t, dedup.Busy, claims[33:34])
	requireStates(t, dedup.Acquired, claims[34:])

	writer, env := open()
	for i := range claims {
		claims[i].Token.Batch = 0x0123456789abcdef
	}
	require.NoError(t, writer.Claim(t.Context(), claims))
	require.NoError(t, writer.Complete(t.Context(), claims[:32]))
	require.NoError(t, writer.Complete(t.Context(), claims[32:33]))
	require.NoError(t, writer.Release(t.Context(), claims[34:]))
	require.Len(t, env.FakeRedis.Keys(), len(golden))
	for key, fields := range golden {
		for field, want := range fields {
			got, _ := env.FakeRedis.Get(key)
			if field != "" {
				got = env.FakeRedis.HGet(key, unhex(field))
			}
			// The low byte of the time depends on how long the calls took.
			want, have := []byte(unhex(want)), []byte(got)
			require.Len(t, have, len(want), key)
			if field != "" {
				have[3] = want[3]
			}
			assert.Equal(t, want, have, key)
		}
	}
}

func TestAWrongConfigNamesItsField(t *testing.T) {
	env := sluicetest.NewInProcess(t)
	for field, cfg := range map[string]dedup.RedisConfig{"TTL": {TTL: -1}, "Lease": {Lease: time.Millisecond}, "Prefix": {Prefix: "{a}"}} {
		_, err := dedup.NewRedis(env.Redis, cfg)
		assert.ErrorContains(t, err, "RedisConfig."+field)
	}
	_, err := dedup.NewMemory(dedup.MemoryConfig{MaxIDs: -1})
	assert.ErrorContains(t, err, "MemoryConfig.MaxIDs")
}

func TestABatchIsMarkedThoughRedisLostItsClaims(t *testing.T) {
	t.Parallel()
	env := sluicetest.NewInProcess(t)
	store, claims := newStore(t, env.Redis, dedup.RedisConfig{}), bid(40)
	require.NoError(t, store.Claim(t.Context(), claims))
	env.FakeRedis.FlushAll()
	require.NoError(t, store.Complete(t.Context(), claims))
	again := bid(40)
	require.NoError(t, store.Claim(t.Context(), again))
	requireStates(t, dedup.Done, again)
}

// interrupted calls f in the middle of the first pipeline that has an HSETNX for each of n claims.
type interrupted struct {
	rueidis.Client
	n, after int
	f        func()
}

func (c *interrupted) DoMulti(ctx context.Context, cmds ...rueidis.Completed) []rueidis.RedisResult {
	if len(cmds) < c.n || cmds[0].Commands()[0] != "HSETNX" || c.f == nil {
		return c.Client.DoMulti(ctx, cmds...)
	}
	results := slices.Clone(c.Client.DoMulti(ctx, cmds[:c.after]...))
	c.f()
	c.f = nil
	return append(results, c.Client.DoMulti(ctx, cmds[c.after:]...)...)
}

func TestABatchIsMarkedThoughRedisWasEmptiedWhileItWasClaimed(t *testing.T) {
	t.Parallel()
	const n = 40
	for name, c := range map[string]struct {
		after    int
		released []int // whose fields are there, so that they are claimed in a second step
	}{
		"in the pipeline":   {after: 10},
		"between the steps": {after: n, released: []int{0, 1, 18, 19, 20, 21, n - 2, n - 1}},
	} {
		t.Run(name, func(t *testing.T) {
			env, ctx := sluicetest.NewInProcess(t), t.Context()
			client := &interrupted{Client: env.Redis, n: n, after: c.after}
			store := newStore(t, client, dedup.RedisConfig{})
			for _, i := range c.released {
				one := bid(n)[i : i+1]
				require.NoError(t, store.Claim(ctx, one))
				require.NoError(t, store.Release(ctx, one))
			}
			client.f = env.FakeRedis.FlushAll
			claims := bid(n)
			require.NoError(t, store.Claim(ctx, claims))
			require.Nil(t, client.f, "Redis was emptied")
			require.NoError(t, store.Complete(ctx, slices.Concat(claims[n/2:], claims[:n/2])))
			again := bid(n)
			require.NoError(t, store.Claim(ctx, again))
			requireStates(t, dedup.Done, again)
		})
	}
}

// In both cases the claims that are lost have neither the first tokens nor the last.
func TestABatchIsMarkedThoughItsClaimsReachedAnEmptiedRedisOutOfTurn(t *testing.T) {
	t.Parallel()
	const n = 45
	for name, claim := range map[string]func(*interrupted, func([]dedup.Claim), []dedup.Claim){
		"one pipeline overtakes another": func(client *interrupted, claim func([]dedup.Claim), claims []dedup.Claim) {
			empty := client.f
			client.f = func() { client.f = nil; claim(claims[20:30]); empty() }
			claim(claims[:20])
			claim(claims[30:])
		},
		"calls are joined in another order": func(client *interrupted, claim func([]dedup.Claim), claims []dedup.Claim) {
			copy(claims, slices.Concat(claims[20:30], claims[:20]))
			client.n, client.after = n, 10
			claim(claims)
		},
	} {
		t.Run(name, func(t *testing.T) {
			env, ctx := sluicetest.NewInProcess(t), t.Context()
			client := &interrupted{Client: env.Redis, f: env.FakeRedis.FlushAll}
			store, claims := newStore(t, client, dedup.RedisConfig{}), bid(n)
			claim(client, func(some []dedup.Claim) { require.NoError(t, store.Claim(ctx, some)) }, claims)
			require.Nil(t, client.f, "Redis was emptied")
			require.NoError(t, store.Complete(ctx, claims))
			again := bid(n)
			require.NoError(t, store.Claim(ctx, again))
			requireStates(t, dedup.Done, again)
		})
	}
}

func TestARedisThatCouldEvictIDsIsRefused(t *testing.T) {
	t.Parallel()
	server, client := ownRedis(t, "maxmemory-policy volatile-lru")
	configure := func(words ...string) {
		_, err := server.Command(t.Context(), words...)
		require.NoError(t, err)
	}
	newStore(t, client, dedup.RedisConfig{}) // without a maxmemory, nothing is evicted
	configure("CONFIG", "SET", "maxmemory", "1gb")
	for _, policy := range []string{"volatile-lru", "volatile-ttl", "allkeys-lfu"} {
		configure("CONFIG", "SET", "maxmemory-policy", policy)
		_, err := dedup.NewRedis(client, dedup.RedisConfig{})
		require.ErrorContains(t, err, "maxmemory-policy is "+policy)
	}
	newStore(t, client, dedup.RedisConfig{SkipEvictionCheck: true})

	configure("ACL", "SETUSER", "default", "-info")
	logger, log := testkit.Logger(t)
	store, err := dedup.NewRedis(client, dedup.RedisConfig{Logger: logger})
	require.NoError(t, err)
	store.Close()
	require.Contains(t, log.String(), "dedup_eviction_unchecked")
}

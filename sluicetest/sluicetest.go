// Package sluicetest gives a test or an example a Kafka and a Redis with one call.
//
// By default both run in process (franz-go's kfake, and miniredis), so nothing
// but Go is needed. Where SLUICE_TEST_KAFKA or SLUICE_TEST_REDIS holds a
// host:port address, that server is used instead. The fakes are more lenient
// than the real servers, so run the same tests both ways.
package sluicetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/rueidis"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/kafka"
)

// Env is a running Kafka and Redis. Real servers may be shared with other
// tests, so take topics, groups and key prefixes from [Env.Topic] and [Env.Name].
type Env struct {
	// Kafka connects to the Kafka cluster.
	Kafka sluice.Config
	// Redis is a connected client, which [Env.Close] closes.
	Redis rueidis.Client
	// RedisOption connects further clients to the same Redis.
	RedisOption rueidis.ClientOption

	// FakeKafka is the in-process cluster, for injecting faults. It is nil when Kafka is real.
	FakeKafka *kfake.Cluster
	// FakeRedis is the in-process Redis. It is nil when Redis is real.
	FakeRedis *miniredis.Miniredis

	client *kgo.Client
	closed sync.Once

	mu     sync.Mutex
	topics []string // created by Topic, deleted by Close
}

// New is [Start] for a test: it fails the test on error and closes the Env after it.
func New(t testing.TB) *Env {
	t.Helper()
	env, err := Start()
	return adopt(t, env, err)
}

// NewInProcess is [New] on the in-process servers whatever the environment
// says, for a test that injects faults.
func NewInProcess(t testing.TB) *Env {
	t.Helper()
	env, err := start("", "")
	return adopt(t, env, err)
}

func adopt(t testing.TB, env *Env, err error) *Env {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(env.Close)
	return env
}

// Start starts or connects to the servers. The caller closes the Env.
func Start() (*Env, error) {
	return start(os.Getenv("SLUICE_TEST_KAFKA"), os.Getenv("SLUICE_TEST_REDIS"))
}

func start(kafkaAddr, redisAddr string) (*Env, error) {
	env := new(Env)
	if err := errors.Join(env.startKafka(kafkaAddr), env.startRedis(redisAddr)); err != nil {
		env.Close()
		return nil, fmt.Errorf("sluicetest: %w", err)
	}
	return env, nil
}

func (e *Env) startKafka(addr string) (err error) {
	e.Kafka.Brokers = strings.Split(addr, ",")
	if addr == "" {
		e.FakeKafka, err = kfake.NewCluster(
			kfake.NumBrokers(1),
			kfake.DefaultNumPartitions(1),
			kfake.GroupMinSessionTimeout(time.Second),
			kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "100"}),
		)
		if err != nil {
			return err
		}
		e.Kafka.Brokers = e.FakeKafka.ListenAddrs()
	}
	e.client, err = kafka.Connect(context.Background(), e.Kafka, kgo.MetadataMinAge(10*time.Millisecond))
	return err
}

func (e *Env) startRedis(addr string) (err error) {
	if addr == "" {
		if e.FakeRedis, err = miniredis.Run(); err != nil {
			return err
		}
		e.FakeRedis.ClockTTL(true)
		addr = e.FakeRedis.Addr()
	}
	e.RedisOption = rueidis.ClientOption{
		InitAddress:       strings.Split(addr, ","),
		DisableCache:      true,
		ForceSingleClient: e.FakeRedis != nil, // or miniredis is taken for a cluster
	}
	client, err := rueidis.NewClient(e.RedisOption)
	if err != nil {
		return fmt.Errorf("connecting to Redis at %s: %w", addr, err)
	}
	e.Redis = client
	return nil
}

// Close deletes the topics that [Env.Topic] made and stops the in-process servers.
func (e *Env) Close() {
	e.closed.Do(func() {
		if e.client != nil {
			if e.FakeKafka == nil && len(e.topics) > 0 {
				ctx, cancel := context.WithTimeout(context.Background(), kafka.StartTimeout)
				defer cancel()
				_, _ = kadm.NewClient(e.client).DeleteTopics(ctx, e.topics...) // a leftover harms no test
			}
			e.client.Close()
		}
		if e.Redis != nil {
			e.Redis.Close()
		}
		if e.FakeKafka != nil {
			e.FakeKafka.Close()
		}
		if e.FakeRedis != nil {
			e.FakeRedis.Close()
		}
	})
}

// Name returns base with a random suffix, for a group, topic or key prefix that
// no other test uses.
func (e *Env) Name(base string) string { return base + "-" + strings.ToLower(rand.Text()[:10]) }

// Topic creates a topic with a unique name that starts with base.
func (e *Env) Topic(ctx context.Context, base string, partitions int) (string, error) {
	name := e.Name(base)
	if err := kafka.CreateTopics(ctx, e.client, int32(partitions), nil, name); err != nil {
		return "", fmt.Errorf("sluicetest: %w", err)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.topics = append(e.topics, name)
	return name, nil
}

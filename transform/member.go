package transform

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/outgoing"
	"github.com/sluice/sluice/producer"
)

// member is one client's time in the group. No error of a transaction's end can
// be retried, so a member that meets one is closed and another takes its place.
type member struct {
	*kgo.GroupTransactSession
	writer  outgoing.Writer
	timeout time.Duration // after which brokers abort a transaction

	// moved is set when partitions are taken away. What was polled before then
	// must not be committed, even if they have come back.
	moved     atomic.Bool
	interrupt atomic.Pointer[context.CancelFunc] // ends the poll in progress

	close func() // may be called more than once
}

// join returns a member that holds the transactional id, which ends whatever the
// last holder left open. It is closed at the latest when the loop's life ends.
func (l *loop) join(ctx context.Context) (*member, error) {
	m := new(member)
	life, end := context.WithCancel(context.WithoutCancel(l.life))
	session, err := kafka.NewSession(l.kafka, l.clientOptions(life, m)...)
	if err != nil {
		end()
		return nil, err
	}
	client := session.Client()
	m.GroupTransactSession, m.timeout = session, client.OptValue(kgo.TransactionTimeout).(time.Duration)

	var monitor sync.WaitGroup
	monitor.Go(func() { l.monitor(life, client) })
	shut := sync.OnceFunc(func() {
		kafka.Leave(life, client)
		end()
		client.Close()
		monitor.Wait()
		l.status.update(func(s *status) { s.client, s.joined, s.heads = nil, false, nil })
	})
	l.status.update(func(s *status) { s.client = client })
	disarm := context.AfterFunc(l.life, shut)
	m.close = func() { disarm(); shut() }

	// A cluster's first transaction waits for it to create its transaction log.
	ctx, cancel := context.WithTimeout(ctx, 3*kafka.StartTimeout)
	defer cancel()
	if _, _, err := client.ProducerID(ctx); err != nil {
		m.close()
		return nil, fmt.Errorf("taking transactional id %q: %w", l.id, err)
	}
	return m, nil
}

// clientOptions are Sluice's defaults, then the user's options, then what the promises need.
func (l *loop) clientOptions(life context.Context, m *member) []kgo.Opt {
	topics := l.topics
	if l.replay != "" {
		topics = slices.Concat(topics, []string{l.replay})
	}
	return slices.Concat(kafka.GroupDefaults(), []kgo.Opt{
		// Readers of the output wait this long for the transaction of a member that has crashed.
		kgo.TransactionTimeout(10 * time.Second),
		// A resumed partition waits for the fetch that is in flight without it.
		kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.FetchMaxBytes(4 << 20),
		// A large transaction's first batches leave while the rest are being buffered.
		kgo.ProducerLinger(time.Millisecond),
		// The replay topic may be created later, and is found only by asking.
		kgo.MetadataMaxAge(30 * time.Second),
	}, l.kafka.Options, l.options, []kgo.Opt{
		kgo.WithContext(life),
		kgo.ConsumerGroup(l.group),
		kgo.ConsumeTopics(topics...),
		kgo.KeepControlRecords(), // so that the commit can pass a transaction's marker
		kgo.TransactionalID(l.id),
		kgo.RecordPartitioner(partitioner{l.partitioner, l.deadLetters}),
		kgo.MaxBufferedRecords(math.MaxInt), // Limits have bounded them
		outgoing.WriterOption(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {
			l.status.update(func(s *status) { s.joined = true })
		}),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
			if len(revoked) > 0 {
				m.move()
			}
		}),
		kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) {
			l.status.update(func(s *status) { s.joined = false })
			m.move()
		}),
	})
}

func (m *member) move() {
	m.moved.Store(true)
	if cancel := m.interrupt.Load(); cancel != nil {
		(*cancel)()
	}
}

// poll waits for records, but no longer than wait, and not past a rebalance.
func (m *member) poll(ctx context.Context, wait time.Duration, most int) kgo.Fetches {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	m.interrupt.Store(&cancel)
	if wait <= 0 || m.moved.Load() {
		ctx = nil // takes what is there
	}
	return m.PollRecords(ctx, most)
}

// partitioner keeps the user's choice away from the dead letters, which it was not written for.
type partitioner struct {
	outputs     kgo.Partitioner
	deadLetters string
}

// ForTopic implements [kgo.Partitioner].
func (p partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	if topic == p.deadLetters {
		return producer.Java().ForTopic(topic)
	}
	return p.outputs.ForTopic(topic)
}

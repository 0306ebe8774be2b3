package transform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/internal/health"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/logs"
)

// Stats is a snapshot of a Transformer. The counts are totals since it was made.
type Stats struct {
	// Handled inputs, Written outputs and DeadLettered inputs count once they are committed.
	Handled, Written, DeadLettered int64
	// Failed counts attempts, so one input can add several.
	Failed int64
	// Commits and Aborts count transactions.
	Commits, Aborts int64
	// Partitions are those that this member reads, in order.
	Partitions []consumer.PartitionStats
}

// status is what the loop shows to other goroutines.
type status struct {
	mu      sync.Mutex
	counts  Stats
	client  *kgo.Client // nil between members
	joined  bool
	stopped bool

	heads       map[topicPartition]head
	ends        map[topicPartition]int64
	fetchErrors map[topicPartition]error
	setback     error // of the last transaction or join
	unreachable error
}

// head is a partition's oldest record that is polled and not committed.
type head struct {
	consumer.Unfinished
	since   time.Time
	problem error
}

func (s *status) update(change func(*status)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ends == nil {
		s.ends, s.fetchErrors = map[topicPartition]int64{}, map[topicPartition]error{}
	}
	change(s)
}

// Stats returns the counts and the state of each partition. It makes no request.
func (t *Transformer) Stats() (stats Stats) {
	var client *kgo.Client
	t.loop.status.update(func(s *status) { client = s.client })
	var commits map[string]map[int32]kgo.EpochOffset
	if client != nil {
		commits = client.CommittedOffsets()
	}
	t.loop.status.update(func(s *status) {
		stats = s.counts
		for topic, partitions := range commits {
			for partition, commit := range partitions {
				id := topicPartition{topic, partition}
				p := consumer.PartitionStats{Topic: topic, Partition: partition, Committed: commit.Offset, Lag: max(s.ends[id]-commit.Offset, 0)}
				if h, ok := s.heads[id]; ok {
					h.Age = time.Since(h.since)
					p.Oldest = &h.Unfinished
				}
				stats.Partitions = append(stats.Partitions, p)
			}
		}
	})
	slices.SortFunc(stats.Partitions, func(a, b consumer.PartitionStats) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return stats
}

// Liveness answers 200 until Run has returned, and then 503.
func (t *Transformer) Liveness() http.Handler {
	return health.Handler(func() (problems health.Problems) {
		t.loop.status.update(func(s *status) {
			if s.stopped {
				problems = health.Problems{"the transformer has stopped"}
			}
		})
		return problems
	})
}

// Readiness answers 200 while the Transformer is in its group and nothing keeps it
// from working, and otherwise 503 with the reasons as JSON. Those hold addresses
// and handlers' errors, so keep it off the public network.
func (t *Transformer) Readiness() http.Handler {
	return health.Handler(func() (problems health.Problems) {
		t.loop.status.update(func(s *status) {
			if !s.joined || s.stopped {
				problems.Add("group", errors.New("not a member"))
			}
			problems.Add("Kafka", s.unreachable)
			problems.Add("transactions", s.setback)
			for id, err := range s.fetchErrors {
				problems.Add(fmt.Sprintf("fetching %s/%d", id.topic, id.partition), err)
			}
			for id, h := range s.heads {
				problems.Add("blocked at "+sluice.Position{Topic: id.topic, Partition: id.partition, Offset: h.Offset}.String(), h.problem)
			}
		})
		return problems
	})
}

// publish shows what each partition waits for.
func (l *loop) publish() {
	heads := make(map[topicPartition]head, len(l.lanes))
	for _, ln := range l.lanes {
		heads[ln.topicPartition] = head{consumer.Unfinished{Offset: ln.records[0].Offset, WaitsFor: consumer.WaitHandler}, ln.fetched, nil}
	}
	// Troubles come second, and cover the time in which an abort has emptied the lanes.
	for at, t := range l.troubles {
		id := topicPartition{at.Topic, at.Partition}
		if h, ok := heads[id]; !ok || at.Offset <= h.Offset {
			heads[id] = head{consumer.Unfinished{Offset: at.Offset, Attempts: t.attempts, LastError: t.cause.Error(), WaitsFor: t.wait}, t.since, t.problem()}
		}
	}
	l.status.update(func(s *status) { s.heads = heads })
}

// noteFetch records what a fetch with records has shown of its partition.
func (l *loop) noteFetch(id topicPartition, p kgo.FetchTopicPartition) {
	l.status.update(func(s *status) {
		s.ends[id] = p.LastStableOffset
		delete(s.fetchErrors, id)
	})
	first := p.Records[0].Offset
	if first != p.LogStartOffset {
		return
	}
	if next, ok := l.member.Client().CommittedOffsets()[id.topic][id.partition]; ok && next.Offset < first {
		at := sluice.Position{Topic: id.topic, Partition: id.partition, Offset: next.Offset}
		l.log.Error("records_expired_unread", logs.At(at), "resumed_at", first)
	}
}

func (l *loop) noteFetchError(p kgo.FetchTopicPartition) {
	id, news := topicPartition{p.Topic, p.Partition}, false
	l.status.update(func(s *status) { news, s.fetchErrors[id] = s.fetchErrors[id] == nil, p.Err })
	if news {
		l.log.Error("fetch_failed", "topic", p.Topic, "partition", p.Partition, "error", p.Err)
	}
}

// monitor watches Kafka until ctx ends.
func (l *loop) monitor(ctx context.Context, client *kgo.Client) {
	health.Monitor(ctx, health.Check{
		Ask: func(ctx context.Context) error { return l.readEnds(ctx, client) },
		Report: func(err error) {
			var was error
			l.status.update(func(s *status) { was, s.unreachable = s.unreachable, err })
			health.LogChange(l.log, "kafka", was, err)
		},
	})
}

// readEnds keeps the lag of partitions that are not being fetched up to date.
func (l *loop) readEnds(ctx context.Context, client *kgo.Client) error {
	commits, held := client.CommittedOffsets(), map[string][]int32{}
	for topic, partitions := range commits {
		held[topic] = slices.Collect(maps.Keys(partitions))
	}
	ends, err := kafka.ReadEnds(ctx, client, l.topics, held)
	l.status.update(func(s *status) {
		for topic, partitions := range ends {
			for partition, end := range partitions {
				s.ends[topicPartition{topic, partition}] = end
			}
		}
		// An error is over once its partition has nothing to read, or is another member's.
		maps.DeleteFunc(s.fetchErrors, func(id topicPartition, _ error) bool {
			commit, ours := commits[id.topic][id.partition]
			end, listed := ends[id.topic][id.partition]
			return !ours || listed && end <= commit.Offset
		})
	})
	return err
}

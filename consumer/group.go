package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/logs"
	"github.com/sluice/sluice/internal/track"
)

// clientOptions are Sluice's defaults, then the user's options, then what the
// promises need. The callbacks wait until ready is closed.
func (e *engine) clientOptions(ctx context.Context, shared []kgo.Opt, ready <-chan struct{}) []kgo.Opt {
	topics := slices.Concat(e.topics, e.routes.returns())
	subscription := []kgo.Opt{kgo.ConsumeTopics(topics...)}
	if e.pattern != nil {
		for i, topic := range topics {
			topics[i] = "^" + regexp.QuoteMeta(topic) + "$"
		}
		// New topics are found only by asking, which by default is done every five minutes.
		subscription = []kgo.Opt{kgo.ConsumeTopics(append(topics, e.pattern.String())...), kgo.ConsumeRegex(), kgo.MetadataMaxAge(30 * time.Second)}
	}
	return slices.Concat(subscription, kafka.GroupDefaults(), []kgo.Opt{
		// A resumed partition waits for the fetch that is in flight without it.
		kgo.FetchMaxWait(100 * time.Millisecond),
	}, shared, e.options, []kgo.Opt{
		kgo.WithContext(ctx),
		kgo.ConsumerGroup(e.group),
		kgo.DisableAutoCommit(),
		kgo.WithPools(&e.reuse.records, &e.reuse.buffers),
		kgo.WithHooks(&e.sizer, &e.reuse.buffers),
		kgo.KeepControlRecords(), // so that the commit can pass a transaction's marker
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { <-ready; e.joined() }),
		kgo.OnOffsetsFetched(e.assigned),
		kgo.AdjustFetchOffsetsFn(e.adjustOffsets),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, revoked map[string][]int32) { <-ready; e.revoked(revoked) }),
		kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) { <-ready; e.lost() }),
	})
}

func (e *engine) joined() {
	e.mu.Lock()
	defer e.unlock()
	e.faults.group = nil
	e.proveMember(time.Now())
}

// assigned takes on the partitions whose commits the client has just read.
func (e *engine) assigned(ctx context.Context, client *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
	logs, err := identify(ctx, client, resp.Topics)
	if err != nil {
		return err
	}
	commits := map[topicPartition]commit{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				// The client would go on without the partition. This has it join again.
				return fmt.Errorf("reading the commit of %s/%d: %w", t.Topic, p.Partition, err)
			}
			c := commit{Point: track.Unknown}
			if p.Offset >= 0 {
				c.Point = track.Point{Offset: p.Offset, Epoch: p.LeaderEpoch}
				if p.Metadata != nil {
					c.metadata = *p.Metadata
				}
			}
			commits[topicPartition{t.Topic, p.Partition}] = c
		}
	}
	e.poll.between(func() {
		e.mu.Lock()
		defer e.unlock()
		for id, c := range commits {
			// A rebalance can interrupt the client here, which then reads the commits again.
			if e.partitions[id] == nil && e.phase == running {
				e.addPartition(id, c, logs[id.topic])
			}
		}
		e.budget.divide(e.partitions)
	})
	return nil
}

// identify finds out which logs the topics' names now stand for.
func identify(ctx context.Context, client *kgo.Client, topics []kmsg.OffsetFetchResponseTopic) (map[string]track.Log, error) {
	req := kmsg.NewPtrMetadataRequest()
	for _, t := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &t.Topic})
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("looking up the assigned topics: %w", err)
	}
	logs := map[string]track.Log{}
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil && t.TopicID == [16]byte{} {
			return nil, fmt.Errorf("looking up topic %q: %w", *t.Topic, err)
		}
		logs[*t.Topic] = track.Log{ClusterID: *cmp.Or(resp.ClusterID, new("")), TopicID: t.TopicID}
	}
	return logs, nil
}

// adjustOffsets has the client begin where the trackers do, if that is not at the commit.
func (e *engine) adjustOffsets(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	e.mu.Lock()
	defer e.unlock()
	for id, p := range e.partitions {
		offset, fetching := offsets[id.topic][id.number]
		switch next := p.tracker.Next().Offset; {
		case !fetching || next == offset.EpochOffset().Offset && next >= 0:
		case next < 0:
			offsets[id.topic][id.number] = kgo.NewOffset().AtStart()
		default:
			offsets[id.topic][id.number] = kgo.NewOffset().At(next)
		}
	}
	return offsets, nil
}

// addPartition starts an assignment. Locked.
func (e *engine) addPartition(id topicPartition, committed commit, log track.Log) {
	start := committed.Point
	if offset, chosen := e.starts[id]; chosen && start.Offset < 0 {
		start.Offset = offset
		e.commitSoon.send() // or a restart would choose again, and skip what came between
	}
	tracker, recreated := track.Resume[*chunk](start, committed.metadata, log)
	if start = tracker.Next(); recreated {
		e.note(slog.LevelError, "topic_deleted_or_recreated", slog.String("topic", id.topic))
	}
	p := &partition{
		topicPartition: id,
		returned:       slices.Contains(e.routes.returns(), id.topic),
		queue:          e.lanes.NewQueue(),
		tracker:        tracker,
		log:            log,
		troubles:       map[int64]*trouble{},
		skips:          map[int64]bool{},
		committed:      committed,
		doubt:          100, // other tools reset groups too
	}
	if committed.metadata == resetMetadata {
		p.doubt = 1
	}
	for position := range e.skips {
		if position == p.at(position.Offset) && position.Offset >= start.Offset {
			p.skips[position.Offset] = true
		}
	}
	e.partitions[id] = p
	e.note(slog.LevelDebug, "partition_assigned", logs.At(p.at(start.Offset)))
}

// revoked hands partitions over. The others keep flowing meanwhile.
func (e *engine) revoked(ids map[string][]int32) {
	parts := e.selectPartitions(func(p *partition) bool { return slices.Contains(ids[p.topic], p.number) })
	if len(parts) == 0 {
		return
	}
	e.logger.Info("partitions_revoked", "partitions", fmt.Sprint(parts))
	// The group waits only so long, and the commit must come before that.
	limit := e.client.OptValue(kgo.RebalanceTimeout).(time.Duration)
	if err := e.handOver(parts, min(e.drain, limit/2), min(cancelGrace, limit/8)); err != nil {
		e.logger.Error("handover_incomplete", cause(err))
	}
}

// lost gives up partitions that may already be someone else's.
func (e *engine) lost() {
	parts := e.selectPartitions(func(*partition) bool { return true })
	e.mu.Lock()
	e.memberUntil.set(epoch)
	e.faults.group = errNotJoined
	if len(parts) > 0 {
		e.note(slog.LevelWarn, "partitions_lost", slog.String("partitions", fmt.Sprint(parts)))
	}
	e.unlock()
	e.drainPartitions(parts, 0, cancelGrace)
	e.drop(parts)
}

var errNotJoined = errors.New("not a member of the group")

func (e *engine) selectPartitions(matches func(*partition) bool) (parts []*partition) {
	e.mu.Lock()
	defer e.unlock()
	for _, p := range e.partitions {
		if matches(p) {
			parts = append(parts, p)
		}
	}
	return parts
}

package fetch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/track"
)

// This file finds out whether a log has the offset that is to be read next.

// answer is what a leader says of one partition.
type answer struct {
	track.Point
	err error
}

var errUnanswered = errors.New("the broker's answer leaves the partition out")

// settle applies the answers, or notes their errors.
func (s *source) settle(asks []ask, answers map[track.Partition]answer, apply func(*Cursor, track.Point)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range asks {
		switch answer, listed := answers[a.id]; {
		case !a.current():
		case !listed || answer.err != nil:
			s.failed(a.Cursor, cmp.Or(answer.err, errUnanswered), time.Now())
		default:
			a.step = fetching
			apply(a.Cursor, answer.Point)
		}
	}
}

func (s *source) jump(c *Cursor, to track.Point) {
	c.next, c.end, c.size.next = to, to.Offset, 0
	s.deliver(Delivery{Cursor: c, Jump: &to})
}

// validate asks where the epoch of each cursor's last record ends. If that is before the
// cursor, the log was truncated, and its offsets from there on name other records. So it was if the
// log lacks that epoch, and the answer is about an earlier one.
func (s *source) validate(ctx context.Context, asks []ask) {
	req, answers := kmsg.NewPtrOffsetForLeaderEpochRequest(), map[track.Partition]answer{}
	req.ReplicaID = -1
	for _, a := range byTopic(asks) {
		if a.from.Epoch < 0 || a.epoch < 0 || a.from.Epoch == a.epoch {
			answers[a.id] = answer{Point: track.Unknown} // there is nothing to compare, or no other leader has had the log
			continue
		}
		if last := len(req.Topics) - 1; last < 0 || req.Topics[last].Topic != a.id.Topic {
			req.Topics = append(req.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: a.id.Topic})
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: a.id.Number, CurrentLeaderEpoch: a.epoch, LeaderEpoch: a.from.Epoch})
	}
	if len(req.Topics) > 0 {
		resp, err := req.RequestWith(ctx, s.broker)
		if err != nil {
			s.failAll(asks, err)
			return
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				answers[track.Partition{Topic: t.Topic, Number: p.Partition}] = answer{track.Point{Offset: p.EndOffset, Epoch: p.LeaderEpoch}, kerr.ErrorForCode(p.ErrorCode)}
			}
		}
	}
	s.settle(asks, answers, func(c *Cursor, end track.Point) {
		if end.Offset >= 0 && (end.Offset < c.next.Offset || end.Epoch < c.next.Epoch) {
			s.jump(c, track.Point{Offset: min(end.Offset, c.next.Offset), Epoch: end.Epoch})
		}
	})
}

// bound has each cursor that lies outside its log go to the log's beginning.
func (s *source) bound(ctx context.Context, asks []ask) {
	if len(asks) == 0 {
		return
	}
	const earliest, latest = -2, -1
	firsts, firstsErr := s.listOffsets(ctx, asks, earliest)
	ends, endsErr := s.listOffsets(ctx, asks, latest)
	if err := cmp.Or(firstsErr, endsErr); err != nil {
		s.failAll(asks, err)
		return
	}
	for id, first := range firsts {
		if end, listed := ends[id]; !listed || end.err != nil {
			firsts[id] = answer{err: cmp.Or(first.err, end.err, errUnanswered)}
		}
	}
	s.settle(asks, firsts, func(c *Cursor, first track.Point) {
		if c.next.Offset < first.Offset || c.next.Offset > ends[c.id].Offset {
			s.jump(c, first)
		} else {
			s.failed(c, kerr.OffsetNotAvailable, time.Now()) // it was out of range a moment ago
		}
		c.end = ends[c.id].Offset
	})
}

func (s *source) listOffsets(ctx context.Context, asks []ask, which int64) (map[track.Partition]answer, error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.ReplicaID = -1
	for _, a := range byTopic(asks) {
		if last := len(req.Topics) - 1; last < 0 || req.Topics[last].Topic != a.id.Topic {
			req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: a.id.Topic})
		}
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.Timestamp = a.id.Number, a.epoch, which
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
	}
	resp, err := req.RequestWith(ctx, s.broker)
	if err != nil {
		return nil, err
	}
	answers := map[track.Partition]answer{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			answers[track.Partition{Topic: t.Topic, Number: p.Partition}] = answer{track.Point{Offset: p.Offset, Epoch: -1}, kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return answers, nil
}

func byTopic(asks []ask) []ask {
	slices.SortStableFunc(asks, func(a, b ask) int { return cmp.Compare(a.id.Topic, b.id.Topic) })
	return asks
}

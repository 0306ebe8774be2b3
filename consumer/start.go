package consumer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Start is a place in each partition: where a new group begins, or where [Reset]
// moves one. The zero value is [Earliest].
type Start struct {
	kind   startKind
	offset int64
	time   time.Time
}

type startKind int

const (
	earliest startKind = iota
	latest
	atTime
	atOffset
	committed
)

// Earliest is the oldest record that is still there.
func Earliest() Start { return Start{} }

// Latest is the end of the partition at the time of the call to Run or Reset.
// Partitions and topics that appear while a consumer runs are read from their start.
func Latest() Start { return Start{kind: latest} }

// AtTime is the first record stamped at or after t, or the end if there is none.
func AtTime(t time.Time) Start { return Start{kind: atTime, time: t} }

// AtOffset is the same offset in each partition. It is an error if one does not have it.
func AtOffset(offset int64) Start { return Start{kind: atOffset, offset: offset} }

// Committed makes Run fail unless the group has a commit for every partition that
// has records, which guards against a misspelt group or commits that have expired.
func Committed() Start { return Start{kind: committed} }

// startOffsets is where the partitions without a commit begin, if not at the earliest.
type startOffsets map[topicPartition]int64

func (e *engine) findStarts(ctx context.Context, client *kgo.Client) (startOffsets, error) {
	if e.start.kind == earliest {
		return nil, nil
	}
	admin, topics := kadm.NewClient(client), e.topics
	if e.pattern != nil {
		all, err := admin.ListTopics(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing topics: %w", err)
		}
		topics = slices.DeleteFunc(all.Names(), func(topic string) bool {
			return !e.reads(topic) || slices.Contains(e.routes.returns(), topic)
		})
	}
	logs, err := describe(ctx, admin, e.group, topics)
	if err != nil {
		return nil, err
	}
	logs = slices.DeleteFunc(logs, func(l Lag) bool { return l.Committed >= 0 })
	return e.start.resolve(ctx, admin, logs)
}

// resolve finds the place in each of the partitions.
func (s Start) resolve(ctx context.Context, admin *kadm.Client, logs []Lag) (startOffsets, error) {
	var timed kadm.ListedOffsets
	if s.kind == atTime && len(logs) > 0 {
		var topics []string
		for _, l := range logs {
			topics = append(topics, l.Topic)
		}
		var err error
		// Kafka gives negative times other meanings.
		if timed, err = listed(admin.ListOffsetsAfterMilli(ctx, max(s.time.UnixMilli(), 0), slices.Compact(topics)...)); err != nil {
			return nil, err
		}
	}
	offsets := startOffsets{}
	for _, l := range logs {
		offset := l.First
		switch s.kind {
		case latest:
			offset = l.End
		case atTime:
			offset = min(timed[l.Topic][l.Partition].Offset, l.End)
		case atOffset:
			if offset = s.offset; offset < l.First || offset > l.End {
				return nil, fmt.Errorf("offset %d is outside %s/%d, which runs from %d to %d", offset, l.Topic, l.Partition, l.First, l.End)
			}
		case committed:
			if l.End > l.First {
				return nil, fmt.Errorf("there is no commit for %s/%d, and Start is Committed", l.Topic, l.Partition)
			}
		}
		offsets[topicPartition{l.Topic, l.Partition}] = offset
	}
	return offsets, nil
}

package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// GroupDefaults are the options that every member of a consumer group starts from.
func GroupDefaults() []kgo.Opt {
	return []kgo.Opt{
		// The later balancers are those of Java, librdkafka, sarama and kafka-go,
		// so that a running group of theirs can be joined.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer(), kgo.RoundRobinBalancer()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
	}
}

// RefusedByGroup reports whether err means that joining again cannot help.
func RefusedByGroup(err error) bool {
	return slices.ContainsFunc([]error{
		kerr.GroupAuthorizationFailed, kerr.InvalidGroupID, kerr.InconsistentGroupProtocol,
		kerr.InvalidSessionTimeout, kerr.FencedInstanceID, kerr.UnsupportedAssignor, kerr.InvalidRegularExpression,
	}, func(refusal error) bool { return errors.Is(err, refusal) })
}

// Ends are, by topic and partition, the offsets after the last that a member can read.
type Ends map[string]map[int32]int64

// ReadEnds asks for the ends of the partitions that a member holds, and returns
// those that it got. An error says that Kafka cannot serve the member: an end is
// missing, or one of the topics that it needs. A broker that is down matters only
// if it leads one of the partitions.
func ReadEnds(ctx context.Context, client *kgo.Client, needed []string, held map[string][]int32) (ends Ends, err error) {
	others := slices.DeleteFunc(slices.Clone(needed), func(topic string) bool { return len(held[topic]) > 0 })
	if err := RequireTopics(ctx, client, others...); err != nil {
		return nil, err
	}
	if len(held) == 0 {
		return nil, client.Ping(ctx)
	}
	listed, listErr := kadm.NewClient(client).ListCommittedOffsets(ctx, slices.Collect(maps.Keys(held))...)
	ends = Ends{}
	for topic, partitions := range held {
		ends[topic] = map[int32]int64{}
		for _, partition := range partitions {
			if end, ok := listed.Lookup(topic, partition); ok && end.Err == nil {
				ends[topic][partition] = end.Offset
			} else {
				err = fmt.Errorf("reading the end of %s/%d: %w", topic, partition, cmp.Or(end.Err, listErr, errors.New("no answer")))
			}
		}
	}
	return ends, err
}

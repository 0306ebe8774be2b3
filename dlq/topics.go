package dlq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/kafka"
)

// headroom is how much larger than its source a routed record may be.
const headroom = 16 << 10

// CreateTopics creates those of a group's topics that are missing, shaped after
// the source topics that the group reads: with as many partitions, and room for
// their largest records with headers added. Dead letters are kept until deleted.
// Topics that exist are left as they are.
func (r *Router) CreateTopics(ctx context.Context, group string, sources ...string) error {
	if err := r.createTopics(ctx, group, sources); err != nil {
		return fmt.Errorf("dlq: %w", err)
	}
	return nil
}

func (r *Router) createTopics(ctx context.Context, group string, sources []string) error {
	client, err := kafka.Connect(ctx, r.kafka)
	if err != nil {
		return err
	}
	defer client.Close()
	s, err := shapeOf(ctx, client, sources...)
	if err != nil {
		return err
	}
	s.maxBytes, s.retention = s.maxBytes+headroom, "-1"
	if err := s.create(ctx, client, r.cfg.Topic); err != nil {
		return err
	}
	routes := r.Routes(group)
	for tier, topic := range routes.Retry {
		s.retention = strconv.FormatInt((r.cfg.Delays[tier] + 7*24*time.Hour).Milliseconds(), 10)
		if err := s.create(ctx, client, topic); err != nil {
			return err
		}
	}
	return createReplayTopic(ctx, client, r.cfg.Topic, routes.Replay)
}

// createReplayTopic gives it the dead letters' retention, since it is also the
// record of which of them have been replayed.
func createReplayTopic(ctx context.Context, client *kgo.Client, deadLetters, topic string) error {
	s, err := shapeOf(ctx, client, deadLetters)
	if err != nil {
		return err
	}
	s.maxBytes += headroom
	return s.create(ctx, client, topic)
}

type shape struct {
	partitions int32
	maxBytes   int
	retention  string // in milliseconds
}

// shapeOf covers all the topics. Settings that the user may not read are taken
// to be Kafka's default size and no limit on time.
func shapeOf(ctx context.Context, client *kgo.Client, topics ...string) (shape, error) {
	s := shape{partitions: -1, maxBytes: 1<<20 + 12, retention: "-1"}
	if len(topics) == 0 {
		return s, nil
	}
	if err := kafka.RequireTopics(ctx, client, topics...); err != nil {
		return s, err
	}
	admin := kadm.NewClient(client)
	details, err := admin.ListTopics(ctx, topics...)
	if err != nil {
		return s, fmt.Errorf("describing topics %q: %w", topics, err)
	}
	for _, topic := range details {
		s.partitions = max(s.partitions, int32(len(topic.Partitions)))
	}
	configs, err := admin.DescribeTopicConfigs(ctx, topics...)
	if err != nil && !errors.As(err, new(*kadm.AuthError)) {
		return s, fmt.Errorf("describing topics %q: %w", topics, err)
	}
	for _, topic := range configs {
		for _, c := range topic.Configs {
			switch c.Key {
			case "max.message.bytes":
				bytes, _ := strconv.Atoi(c.MaybeValue())
				s.maxBytes = max(s.maxBytes, bytes)
			case "retention.ms":
				s.retention = c.MaybeValue()
			}
		}
	}
	return s, nil
}

func (s shape) create(ctx context.Context, client *kgo.Client, topic string) error {
	return kafka.CreateTopics(ctx, client, s.partitions, map[string]string{
		"cleanup.policy":    "delete",
		"max.message.bytes": strconv.Itoa(min(s.maxBytes, math.MaxInt32)),
		"retention.ms":      s.retention,
	}, topic)
}

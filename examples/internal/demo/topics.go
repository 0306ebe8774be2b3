package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice"
)

// Unique adds a random suffix to a name, so that a run starts afresh on servers that outlive it.
func Unique(name string) string { return name + "-" + strings.ToLower(rand.Text()[:8]) }

// CreateTopic creates a topic unless it exists.
func CreateTopic(ctx context.Context, kafka sluice.Config, topic string, partitions int) error {
	err := administer(ctx, kafka, func(ctx context.Context, admin *kadm.Client) error {
		// Asking first spares a user who may use the topic but not create it.
		if topics, err := admin.ListTopics(ctx, topic); err != nil || topics.Has(topic) {
			return err
		}
		_, err := admin.CreateTopic(ctx, int32(partitions), -1, nil, topic)
		return err
	})
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("creating topic %q at %s: %w", topic, strings.Join(kafka.Brokers, ","), err)
	}
	return nil
}

// DeleteTopics cleans up after a run, even one that was interrupted.
func DeleteTopics(kafka sluice.Config, topics ...string) {
	err := administer(context.Background(), kafka, func(ctx context.Context, admin *kadm.Client) error {
		_, err := admin.DeleteTopics(ctx, topics...)
		return err
	})
	if err != nil {
		slog.Warn("topics_left_behind", "topics", topics, "error", err)
	}
}

func administer(ctx context.Context, kafka sluice.Config, f func(context.Context, *kadm.Client) error) error {
	admin, err := kadm.NewOptClient(kafka.ClientOptions()...)
	if err != nil {
		return err
	}
	defer admin.Close()
	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	return f(ctx, admin)
}

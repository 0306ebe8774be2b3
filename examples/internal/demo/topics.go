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
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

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
	options := []kgo.Opt{kgo.SeedBrokers(kafka.Brokers...), kgo.DialTimeout(3 * time.Second)}
	if kafka.TLS != nil {
		options = append(options, kgo.DialTLSConfig(kafka.TLS))
	}
	if s := kafka.SASL; s != nil {
		auth := scram.Auth{User: s.Username, Pass: s.Password}
		options = append(options, map[sluice.Mechanism]kgo.Opt{
			sluice.Plain:       kgo.SASL(plain.Auth{User: s.Username, Pass: s.Password}.AsMechanism()),
			sluice.ScramSHA256: kgo.SASL(auth.AsSha256Mechanism()),
			sluice.ScramSHA512: kgo.SASL(auth.AsSha512Mechanism()),
		}[s.Mechanism])
	}
	admin, err := kadm.NewOptClient(options...)
	if err != nil {
		return err
	}
	defer admin.Close()
	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	return f(ctx, admin)
}

package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/kafka"
)

// Lag is where a group stands in one partition.
type Lag struct {
	Topic     string
	Partition int32
	// First is the oldest offset that is still there, and End the one after the
	// last that a consumer can read.
	First, End int64
	// Committed is the offset that the group would resume from, or -1 if it has none.
	Committed int64
}

// Behind is how many offsets the group has yet to pass.
func (l Lag) Behind() int64 { return max(l.End-max(l.Committed, l.First), 0) }

// GroupLag reads a group's place in each partition of the topics, in order.
// With no topics, it takes those that the group has commits for.
func GroupLag(ctx context.Context, kafka sluice.Config, group string, topics ...string) (lags []Lag, err error) {
	err = administer(ctx, kafka, group, topics, func(_ *kadm.Client, logs []Lag) error {
		lags = logs
		return nil
	})
	return lags, err
}

// ResetConfig configures [Reset].
type ResetConfig struct {
	Group string
	// Topics are required, so that retry and replay topics are never reset by accident.
	Topics []string
	// Partitions, if not empty, limits the reset to these partitions of each topic.
	Partitions []int32
	// To is the new place. The default is [Earliest].
	To Start
	// DryRun reports the moves without making them.
	DryRun bool
}

// Move is a reset of one partition: its Lag before, and the new offset.
type Move struct {
	Lag
	To int64
}

// resetMetadata has the next consumer warn if it meets a duplicate first.
const resetMetadata = "sluice.v1:reset"

// Reset moves the commits of a group that has no running member.
//
// A dedup store still remembers the records that are read again. To have them
// handled, restart the consumers with a higher [Dedup.Generation].
func Reset(ctx context.Context, kafka sluice.Config, cfg ResetConfig) (moves []Move, err error) {
	switch {
	case len(cfg.Topics) == 0:
		return nil, errors.New("consumer: ResetConfig.Topics is empty")
	case cfg.To.kind == committed:
		return nil, errors.New("consumer: ResetConfig.To cannot be Committed")
	}
	err = administer(ctx, kafka, cfg.Group, cfg.Topics, func(admin *kadm.Client, logs []Lag) error {
		for _, number := range cfg.Partitions {
			if !slices.ContainsFunc(logs, func(l Lag) bool { return l.Partition == number }) {
				return fmt.Errorf("there is no partition %d in %q", number, cfg.Topics)
			}
		}
		logs = slices.DeleteFunc(logs, func(l Lag) bool { return len(cfg.Partitions) > 0 && !slices.Contains(cfg.Partitions, l.Partition) })
		targets, err := cfg.To.resolve(ctx, admin, logs)
		if err != nil {
			return err
		}
		var offsets kadm.Offsets
		for _, l := range logs {
			to := targets[topicPartition{l.Topic, l.Partition}]
			moves = append(moves, Move{l, to})
			offsets.Add(kadm.Offset{Topic: l.Topic, Partition: l.Partition, At: to, LeaderEpoch: -1, Metadata: resetMetadata})
		}
		if cfg.DryRun {
			return nil
		}
		// Kafka itself refuses a commit from outside while the group has members.
		err = admin.CommitAllOffsets(ctx, cfg.Group, offsets)
		if rebalancing(err) {
			return errors.New("it has running members: stop them first")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return moves, nil
}

// administer connects and describes a group's partitions for the length of f.
func administer(ctx context.Context, connection sluice.Config, group string, topics []string, f func(*kadm.Client, []Lag) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("consumer: group %q: %w", group, err)
		}
	}()
	if group == "" {
		return errors.New("the name is empty")
	}
	client, err := kafka.Connect(ctx, connection)
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	if len(topics) == 0 {
		commits, err := fetchCommits(ctx, admin, group)
		if err != nil {
			return err
		}
		if topics = commits.Partitions().Topics(); len(topics) == 0 {
			return errors.New("it has no commits")
		}
	}
	if err := kafka.RequireTopics(ctx, client, topics...); err != nil {
		return err
	}
	logs, err := describe(ctx, admin, group, topics)
	if err != nil {
		return err
	}
	return f(admin, logs)
}

func describe(ctx context.Context, admin *kadm.Client, group string, topics []string) (logs []Lag, err error) {
	if len(topics) == 0 {
		return nil, nil // kadm would take that for every topic
	}
	commits, err := fetchCommits(ctx, admin, group)
	if err != nil {
		return nil, err
	}
	firsts, err := listed(admin.ListStartOffsets(ctx, topics...))
	if err != nil {
		return nil, err
	}
	ends, err := listed(admin.ListCommittedOffsets(ctx, topics...))
	ends.Each(func(end kadm.ListedOffset) {
		l := Lag{end.Topic, end.Partition, firsts[end.Topic][end.Partition].Offset, end.Offset, -1}
		if c, ok := commits.Lookup(l.Topic, l.Partition); ok {
			l.Committed = c.At
		}
		logs = append(logs, l)
	})
	slices.SortFunc(logs, func(a, b Lag) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return logs, err
}

func fetchCommits(ctx context.Context, admin *kadm.Client, group string) (kadm.OffsetResponses, error) {
	commits, err := admin.FetchOffsets(ctx, group)
	if err = cmp.Or(err, commits.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("reading commits: %w", err)
	}
	return commits, nil
}

// listed turns the error of any one partition into an error of the whole call.
func listed(offsets kadm.ListedOffsets, err error) (kadm.ListedOffsets, error) {
	if err = cmp.Or(err, offsets.Error()); err != nil {
		return nil, fmt.Errorf("listing offsets: %w", err)
	}
	return offsets, nil
}

package sluicetest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/backoff"
)

// WaitCaughtUp returns once the group has committed the end of every partition
// of the topics. If ctx ends first, the error names a partition that is behind.
func (e *Env) WaitCaughtUp(ctx context.Context, group string, topics ...string) error {
	if len(topics) == 0 {
		return errors.New("sluicetest: WaitCaughtUp needs a topic")
	}
	var behind error
	for {
		err := e.caughtUp(ctx, group, topics)
		if err == nil {
			return nil
		}
		if behind == nil || ctx.Err() == nil {
			behind = err
		}
		if err := backoff.Sleep(ctx, 20*time.Millisecond); err != nil {
			return fmt.Errorf("sluicetest: group %q has not caught up: %w: %w", group, behind, err)
		}
	}
}

func (e *Env) caughtUp(ctx context.Context, group string, topics []string) error {
	admin := kadm.NewClient(e.client)
	commits, err := admin.FetchOffsets(ctx, group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	starts, err := admin.ListStartOffsets(ctx, topics...)
	if err != nil {
		return err
	}
	ends, err := admin.ListEndOffsets(ctx, topics...)
	if err = errors.Join(err, starts.Error(), ends.Error()); err != nil {
		return err
	}
	for topic, partitions := range ends {
		for partition, end := range partitions {
			if at := max(commits[topic][partition].At, starts[topic][partition].Offset); at < end.Offset {
				return fmt.Errorf("%s/%d is at offset %d of %d", topic, partition, at, end.Offset)
			}
		}
	}
	return nil
}

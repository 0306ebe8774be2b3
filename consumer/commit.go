package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/track"
)

// commit is what the group stores for a partition.
type commit struct {
	track.Point
	metadata string
}

// progress is what a partition could commit now. Locked.
func (e *engine) progress(p *partition) commit {
	switch point := p.tracker.Commit(); {
	case p.obsolete:
		return commit{Point: track.Unknown}
	case !p.fetched && point == p.committed.Point:
		return p.committed
	default:
		metadata, _ := p.tracker.Metadata(p.log, e.metadataLimit)
		return commit{point, metadata}
	}
}

func (e *engine) commitUntil(ctx context.Context) {
	// Commits also prove membership, so they cannot be too far apart.
	ticker := time.NewTicker(min(e.commitEach, e.session/3))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-e.commitSoon:
		case <-ctx.Done():
			return
		}
		err := e.commit(ctx)
		if ctx.Err() != nil || errors.Is(err, context.Canceled) {
			continue
		}
		if !rebalancing(err) {
			e.setFault(&e.faults.commit, "commits", err)
		}
		if err != nil {
			_ = backoff.Sleep(ctx, commitPause) // the next turn sees ctx end
		}
	}
}

const commitPause = 50 * time.Millisecond

// rebalancing reports whether a commit failed only because the group is changing.
func rebalancing(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.StaleMemberEpoch) ||
		errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.UnknownMemberID)
}

// commit writes the progress of every partition that has made some. Only one
// runs at a time, from its snapshot to its answer, so offsets never fall.
func (e *engine) commit(ctx context.Context) error {
	select {
	case e.commitTurn <- struct{}{}:
		defer func() { <-e.commitTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	e.mu.Lock()
	sent := time.Now()
	proofWanted := e.memberUntil.get().Sub(sent) < e.session*2/3
	commits := map[*partition]commit{}
	for _, p := range e.partitions {
		if c := e.progress(p); c.Offset >= 0 && (c != p.committed || proofWanted) {
			commits[p] = c
		}
	}
	e.abortCommit = cancel
	e.unlock()
	if len(commits) == 0 {
		return nil
	}

	results, err := e.send(ctx, commits)
	if err != nil {
		return err
	}

	e.mu.Lock()
	defer e.unlock()
	for p, c := range commits {
		refusal, answered := results[p.topicPartition]
		switch {
		case !answered:
			refusal = errors.New("no answer")
		case refusal == nil:
			p.committed = c
			e.proveMember(sent)
		case errors.Is(refusal, kerr.OffsetMetadataTooLarge):
			e.metadataLimit = min(e.metadataLimit, len(c.metadata)/2)
			e.note(slog.LevelWarn, "commit_metadata_shortened", slog.Int("limit", e.metadataLimit))
		}
		if refusal != nil && err == nil {
			err = fmt.Errorf("committing %s: %w", p.at(c.Offset), refusal)
		}
	}
	return err
}

// proveMember notes that the group counted this member in at some time. Locked.
func (e *engine) proveMember(at time.Time) {
	if until := at.Add(e.session); until.After(e.memberUntil.get()) {
		e.memberUntil.set(until)
		e.setAlarm(until)
		e.wake()
	}
}

// send makes one commit request, and returns each partition's error. It does not
// use the client's own commits, which wait for as long as the group takes to
// join, while the partitions that stay go on being handled.
func (e *engine) send(ctx context.Context, commits map[*partition]commit) (map[topicPartition]error, error) {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = e.group
	if req.MemberID, req.Generation = e.client.GroupMetadata(); req.MemberID == "" || req.Generation <= 0 {
		return nil, kerr.RebalanceInProgress
	}
	if instance := e.client.OptValue(kgo.InstanceID).(string); instance != "" {
		req.InstanceID = &instance
	}
	index, names := map[string]int{}, map[[16]byte]string{}
	for p, c := range commits {
		if _, listed := index[p.topic]; !listed {
			index[p.topic], names[p.log.TopicID] = len(req.Topics), p.topic
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: p.topic, TopicID: p.log.TopicID})
		}
		entry := kmsg.NewOffsetCommitRequestTopicPartition()
		entry.Partition, entry.Offset, entry.LeaderEpoch, entry.Metadata = p.number, c.Offset, c.Epoch, &c.metadata
		topic := &req.Topics[index[p.topic]]
		topic.Partitions = append(topic.Partitions, entry)
	}
	resp, err := req.RequestWith(ctx, e.client)
	if err != nil {
		return nil, err
	}
	results := map[topicPartition]error{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions { // newer brokers answer with ids alone
			results[topicPartition{cmp.Or(t.Topic, names[t.TopicID]), p.Partition}] = kerr.ErrorForCode(p.ErrorCode)
		}
	}
	return results, nil
}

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
	if p.obsolete {
		return commit{Point: track.Unknown}
	}
	if !p.fetched {
		return commit{p.tracker.Commit(), p.committed.metadata}
	}
	metadata, _ := p.tracker.Metadata(p.topicID, e.metadataLimit)
	return commit{p.tracker.Commit(), metadata}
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

func rebalancing(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.StaleMemberEpoch)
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
	proofWanted := e.memberUntil.Sub(sent) < e.session*2/3
	commits, parts := map[topicPartition]commit{}, map[topicPartition]*partition{}
	for id, p := range e.partitions {
		if c := e.progress(p); c.Offset >= 0 && (c != p.committed || proofWanted) {
			commits[id], parts[id] = c, p
		}
	}
	e.abortCommit = cancel
	e.unlock()
	if len(commits) == 0 {
		return nil
	}

	results, err := e.send(ctx, commits)

	e.mu.Lock()
	defer e.unlock()
	for id, p := range parts {
		refusal, answered := results[id]
		switch {
		case !answered && err == nil:
			refusal = errors.New("no answer")
		case answered && refusal == nil:
			p.committed = commits[id]
			e.proveMember(sent)
		case errors.Is(refusal, kerr.OffsetMetadataTooLarge):
			e.metadataLimit = min(e.metadataLimit, len(commits[id].metadata)/2)
			e.note(slog.LevelWarn, "commit_metadata_shortened", slog.Int("limit", e.metadataLimit))
		}
		if refusal != nil && err == nil {
			err = fmt.Errorf("committing %s: %w", p.at(commits[id].Offset), refusal)
		}
	}
	return err
}

// proveMember notes that the group counted this member in at some time. Locked.
func (e *engine) proveMember(at time.Time) {
	if until := at.Add(e.session); until.After(e.memberUntil) {
		e.memberUntil = until
		e.wake()
	}
}

// send makes one commit request, and returns each partition's error.
func (e *engine) send(ctx context.Context, commits map[topicPartition]commit) (results map[topicPartition]error, err error) {
	offsets := map[string]map[int32]kgo.EpochOffset{}
	for id, c := range commits {
		if offsets[id.topic] == nil {
			offsets[id.topic] = map[int32]kgo.EpochOffset{}
		}
		offsets[id.topic][id.number] = kgo.EpochOffset{Epoch: c.Epoch, Offset: c.Offset}
	}
	ctx = kgo.PreCommitFnContext(ctx, func(req *kmsg.OffsetCommitRequest) error {
		for _, t := range req.Topics {
			for i, p := range t.Partitions {
				t.Partitions[i].Metadata = new(commits[topicPartition{t.Topic, p.Partition}].metadata)
			}
		}
		return nil
	})
	results = map[topicPartition]error{}
	e.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, failure error) {
		if err = failure; err != nil {
			return
		}
		names := map[[16]byte]string{} // newer brokers answer with ids alone
		for _, t := range req.Topics {
			names[t.TopicID] = t.Topic
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				results[topicPartition{cmp.Or(t.Topic, names[t.TopicID]), p.Partition}] = kerr.ErrorForCode(p.ErrorCode)
			}
		}
	})
	return results, err
}

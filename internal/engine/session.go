package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/engine/fetch"
	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/group"
	"github.com/sluice/sluice/internal/engine/status"
	"github.com/sluice/sluice/internal/engine/work"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/track"
)

// What follows the drain timeout. With leaving the group, these add up to less than the
// 8 seconds that DrainTimeout promises.
const (
	cancelGrace = 2 * time.Second // for cancelled handlers to return
	commitGrace = 3 * time.Second
)

// session is one client, from joining the group to leaving it. It is the member's [group.Listener].
type session struct {
	engine    *Engine
	member    *group.Member
	intake    *intake
	committer *committer

	connected  context.Context
	disconnect func()

	// These are touched only within the pool's Do.
	starts  group.Offsets
	leaving bool

	subscribedAt time.Time // the monitor's
}

var errNotJoined = errors.New("not a member of the group; after a crash, Kafka waits for the dead member's session to time out")

func openSession(ctx, life context.Context, e *Engine, start beginning) (_ *session, err error) {
	s := &session{engine: e, starts: start.offsets, intake: newIntake(e)}
	s.connected, s.disconnect = context.WithCancel(life)
	options := start.options
	options.Forced = slices.Concat(options.Forced, []kgo.Opt{s.intake.unpacker.Option()})
	if s.member, err = group.New(s.connected, e.connection, e.settings.Group, options, s); err != nil {
		s.disconnect()
		return nil, err
	}
	s.intake.serve(s.member.Client)
	s.committer = newCommitter(e, s.member)
	e.board.Set(sluice.ProblemGroup, errNotJoined)

	if err = e.ledger.Open(ctx, s.member); err == nil {
		ctx, cancel := context.WithTimeout(ctx, kafka.StartTimeout)
		defer cancel()
		if err := s.member.LearnTimeout(ctx); err != nil && ctx.Err() == nil {
			e.Log.Warn("session_timeout_unknown", "error", err)
		}
		err = s.subscribe(ctx)
	}
	if err != nil {
		s.close(func() {})
		return nil, err
	}
	return s, nil
}

// run returns when ctx ends or the client cannot go on, having given up its partitions.
func (s *session) run(ctx context.Context) error {
	e := s.engine
	var goroutines sync.WaitGroup
	failed := make(chan error, 4)
	reading, stopReading := context.WithCancel(ctx)
	goroutines.Go(func() { s.intake.run(reading) })
	goroutines.Go(func() { failed <- s.intake.fetcher.Run(reading) })
	goroutines.Go(func() { failed <- s.member.Watch(reading) })
	goroutines.Go(func() { failed <- s.committer.run(s.connected) })
	goroutines.Go(func() {
		status.Monitor(reading, s.checkKafka, func(err error) { e.board.Report(sluice.ProblemKafka, err) })
	})
	goroutines.Go(func() {
		if e.operator.await(reading, true) {
			failed <- Rejoin{errSteppedOut}
		}
	})
	var failure error
	select {
	case <-ctx.Done():
	case failure = <-failed:
	}
	stopReading()

	gone, topicGone := errors.AsType[fetch.Gone](failure)
	_, rejoin := errors.AsType[Rejoin](failure)
	if ctx.Err() != nil || !topicGone && !rejoin {
		e.board.Enter(sluice.Stopping, failure)
	}
	var parts []*flow.Partition
	e.pool.Do(func(f *flow.Flow, _ time.Time) {
		s.leaving, parts = true, f.Buffer.Partitions()
		if topicGone {
			s.forgetTopic(gone.Topic, parts)
		}
	})
	e.pool.Stop()
	if topicGone {
		e.Log.Error("topic_deleted_or_recreated", "topic", gone.Topic)
		failure = Rejoin{failure}
	}

	patience := e.settings.DrainTimeout
	if s.committer.broken() != nil {
		patience = 0 // nothing more can be committed
	}
	err := s.handOver(parts, patience, cancelGrace)
	s.close(goroutines.Wait)
	return errors.Join(failure, err)
}

// forgetTopic keeps what was meant for a deleted topic from the next of its name.
func (s *session) forgetTopic(topic string, parts []*flow.Partition) {
	maps.DeleteFunc(s.starts, func(id track.Partition, _ int64) bool { return id.Topic == topic })
	for _, p := range parts {
		if p.Topic == topic {
			p.SetObsolete()
		}
	}
}

func (s *session) close(wait func()) {
	s.member.Leave(s.connected)
	s.disconnect()
	waitBriefly(func() { s.member.Client.Close(); wait() })
	s.engine.pool.Do(func(f *flow.Flow, _ time.Time) {
		s.leaving = true
		f.Gate.Disprove()
		f.Drop(f.Buffer.Partitions())
	})
}

// subscribe looks for new topics. A pattern needs the list of them all, so that is asked for less often.
func (s *session) subscribe(ctx context.Context) error {
	if s.engine.subscription.Pattern != nil && time.Since(s.subscribedAt) < s.member.Client.OptValue(kgo.MetadataMaxAge).(time.Duration) {
		return nil
	}
	s.subscribedAt = time.Now()
	return s.member.Subscribe(ctx, s.engine.subscription)
}

// checkKafka also keeps the lag of partitions that are not being fetched up to date.
func (s *session) checkKafka(ctx context.Context) error {
	var parts []*flow.Partition
	s.engine.pool.Do(func(f *flow.Flow, _ time.Time) { parts = f.Buffer.Partitions() })
	held := make([]track.Partition, len(parts))
	for i, p := range parts {
		held[i] = p.Partition
	}
	subscribeErr := s.subscribe(ctx)
	ends, err := s.member.Ends(ctx, s.engine.subscription.Topics, held)
	s.engine.pool.Do(func(*flow.Flow, time.Time) {
		for _, p := range parts {
			if end, ok := ends[p.Partition]; ok {
				p.SetEnd(end)
			}
		}
	})
	return errors.Join(err, subscribeErr)
}

// Joined implements [group.Listener].
func (s *session) Joined() {
	s.engine.pool.Do(func(f *flow.Flow, _ time.Time) { f.Gate.Prove(s.member.ProofOfJoin()) })
	s.engine.board.Set(sluice.ProblemGroup, nil)
	s.engine.board.Start()
}

// Assigned implements [group.Listener].
func (s *session) Assigned(commits []track.Commit) {
	if s.engine.store != nil {
		s.engine.store.deletions.forget()
	}
	s.engine.pool.Do(func(f *flow.Flow, _ time.Time) {
		if s.leaving {
			return
		}
		assignments := make([]flow.Assignment, len(commits))
		for i, c := range commits {
			assignments[i] = flow.Assignment{Commit: c, Start: -1, Parks: s.engine.parks(c.Partition.Topic)}
			if offset, chosen := s.starts[c.Partition]; chosen {
				assignments[i].Start = offset
			}
		}
		f.Buffer.Assign(assignments)
	})
}

// Holding implements [group.Listener].
func (s *session) Holding() (holding bool) {
	s.engine.pool.Do(func(f *flow.Flow, _ time.Time) { holding = len(f.Buffer.Partitions()) > 0 })
	return holding
}

// Revoked implements [group.Listener]. The other partitions keep flowing meanwhile.
func (s *session) Revoked(ids []track.Partition) {
	var parts []*flow.Partition
	s.engine.pool.Do(func(f *flow.Flow, _ time.Time) {
		parts = slices.DeleteFunc(f.Buffer.Partitions(), func(p *flow.Partition) bool { return !slices.Contains(ids, p.Partition) })
	})
	if len(parts) == 0 || s.connected.Err() != nil { // once it has closed, they are the next session's
		return
	}
	s.engine.Log.Info("partitions_revoked", "partitions", fmt.Sprint(parts))
	// The group waits only so long, and the commit must come before that.
	limit := s.member.RebalanceTimeout()
	if err := s.handOver(parts, min(s.engine.settings.DrainTimeout, limit/2), min(cancelGrace, limit/8)); err != nil {
		s.engine.Log.Error("handover_incomplete", "error", err)
	}
}

// Lost implements [group.Listener].
func (s *session) Lost() {
	if s.connected.Err() != nil {
		return
	}
	var parts []*flow.Partition
	s.engine.pool.Do(func(f *flow.Flow, _ time.Time) {
		f.Gate.Disprove()
		parts = f.Buffer.Partitions()
	})
	s.engine.board.Set(sluice.ProblemGroup, errNotJoined)
	if len(parts) > 0 {
		s.engine.Log.Warn("partitions_lost", "partitions", fmt.Sprint(parts))
	}
	_ = s.drain(parts, work.Terms{Grace: cancelGrace}) // a call that goes on is reported as stuck
	s.committer.drop(parts)
}

// handOver drains partitions, commits their progress and forgets them. Its
// error says what the next owner may have to repeat.
func (s *session) handOver(parts []*flow.Partition, patience, grace time.Duration) error {
	defer s.committer.drop(parts)
	ctx, cancel := context.WithTimeout(s.connected, patience+grace+commitGrace)
	defer cancel()
	terms := work.Terms{Patience: patience, Grace: grace, CatchUp: flow.IfScattered, AwaitRouter: s.engine.courier.answers}
	if s.member.Mixed() {
		terms.CatchUp = flow.Always
	}
	drained := s.drain(parts, terms)
	return errors.Join(drained, s.committer.finish(ctx, parts))
}

// drain covers the records that have come back from parking too.
func (s *session) drain(parts []*flow.Partition, terms work.Terms) error {
	s.engine.pool.Do(func(*flow.Flow, time.Time) { parts = flow.WithParked(parts) })
	return s.engine.pool.Drain(parts, terms)
}

// Package group is a client's life in a consumer group: what it subscribes to, where it
// starts, what it is assigned, what it commits, and how long it surely is a member.
// It fetches no records, and knows nothing of how they are handled.
package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/track"
)

// Listener hears of a member's rebalances. The group waits for its methods to return.
type Listener interface {
	// Joined says that the group has counted the member in. [Member.ProofOfJoin] says for how long.
	Joined()
	// Assigned gives the commits of new partitions. It may repeat some.
	Assigned(commits []track.Commit)
	// Revoked partitions are still the member's until it returns.
	Revoked(parts []track.Partition)
	// Lost says that all partitions may already be someone else's.
	Lost()
	// Holding reports whether the member is working on any partition.
	Holding() bool
}

// Options are a client's, by who has the last word.
type Options struct {
	Defaults, User, Forced []kgo.Opt
}

// Member is one client in a group.
type Member struct {
	Client *kgo.Client

	name     string
	listener Listener
	session  session
	eager    atomic.Bool
	// besideJava is the last cooperative assignment, if the group then had a Java member.
	besideJava atomic.Pointer[kmsg.ConsumerMemberAssignment]
}

// New makes a member, which joins when it subscribes. Its client ends with ctx.
func New(ctx context.Context, connection sluice.Config, name string, options Options, listener Listener) (*Member, error) {
	m := &Member{name: name, listener: listener}
	defaults := append([]kgo.Opt{
		m.balancers(slices.Concat(connection.Options, options.User)),
		// A partition that has room again waits for the fetch that is in flight without it.
		kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.FetchMaxPartitionBytes(8 << 20),
	}, options.Defaults...)
	if id := connection.Defaults.InstanceID; id != "" {
		defaults = append(defaults, kgo.InstanceID(id))
	}
	connection.Options = slices.Concat(defaults, connection.Options)
	client, err := kafka.NewClient(kafka.WatchPartitions(connection, options.User), slices.Concat(options.User, options.Forced, []kgo.Opt{
		kgo.WithContext(ctx),
		kgo.ConsumerGroup(name),
		kgo.DisableAutoCommit(),
		kgo.WithHooks(&m.session),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { listener.Joined() }),
		kgo.OnOffsetsFetched(m.assigned),
		kgo.AdjustFetchOffsetsFn(fetchNothing),
		kgo.OnPartitionsRevoked(m.revoked),
		kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) { listener.Lost() }),
	})...)
	if err != nil {
		return nil, err
	}
	m.Client = client
	m.session.timeout = client.OptValue(kgo.SessionTimeout).(time.Duration)
	m.session.rebalance = client.OptValue(kgo.RebalanceTimeout).(time.Duration)
	m.session.interval = client.OptValue(kgo.HeartbeatInterval).(time.Duration)
	m.session.static = client.OptValue(kgo.InstanceID).(string) != ""
	return m, nil
}

// fetchNothing keeps the client from reading what it is assigned. Package fetch does that.
func fetchNothing(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	return map[string]map[int32]kgo.Offset{}, nil
}

// Watch returns nil when ctx ends, or an error if joining again cannot help.
func (m *Member) Watch(ctx context.Context) error {
	refusals := []error{
		kerr.GroupAuthorizationFailed, kerr.InvalidGroupID, kerr.InconsistentGroupProtocol,
		kerr.InvalidSessionTimeout, kerr.FencedInstanceID, kerr.UnsupportedAssignor,
	}
	for ctx.Err() == nil {
		for _, failure := range m.Client.PollFetches(ctx).Errors() {
			if errors.Is(failure.Err, kgo.ErrClientClosed) {
				return nil
			}
			// After any other error, the client logs it and joins again.
			session, failed := errors.AsType[*kgo.ErrGroupSession](failure.Err)
			if failed && slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(session.Err, refusal) }) {
				return session.Err
			}
		}
	}
	return nil
}

// assigned passes on the commits that the client has just read, with the logs that their topics' names now stand for.
func (m *Member) assigned(ctx context.Context, client *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
	var names []string
	for _, t := range resp.Topics {
		names = append(names, t.Topic)
	}
	if len(names) == 0 {
		return nil
	}
	described, err := kafka.Describe(ctx, client, names...)
	if err != nil {
		return err
	}
	var commits []track.Commit
	for _, t := range resp.Topics {
		topic := described.Topics[t.Topic]
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil && topic.TopicID == [16]byte{} {
			return fmt.Errorf("looking up topic %q: %w", t.Topic, err)
		}
		for _, p := range t.Partitions {
			c := track.Commit{
				Partition: track.Partition{Topic: t.Topic, Number: p.Partition},
				Log:       track.Log{ClusterID: described.ClusterID, TopicID: topic.TopicID},
				Point:     track.Unknown,
			}
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				// The client would go on without the partition. This has it join again.
				return fmt.Errorf("reading the commit of %s: %w", c.Partition, err)
			}
			if p.Offset >= 0 {
				c.Point, c.Metadata = track.Point{Offset: p.Offset, Epoch: p.LeaderEpoch}, *cmp.Or(p.Metadata, new(""))
			}
			commits = append(commits, c)
		}
	}
	m.listener.Assigned(commits)
	return nil
}

func (m *Member) revoked(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
	var parts []track.Partition
	for topic, numbers := range revoked {
		for _, number := range numbers {
			parts = append(parts, track.Partition{Topic: topic, Number: number})
		}
	}
	if kept := m.besideJava.Load(); kept != nil { // a join follows, in which nothing may be held
		for _, t := range kept.Topics {
			for _, number := range t.Partitions {
				parts = append(parts, track.Partition{Topic: t.Topic, Number: number})
			}
		}
	}
	if len(parts) > 0 {
		m.session.revoking.Store(new(time.Now()))
		defer m.session.revoking.Store(nil)
		m.listener.Revoked(parts)
	}
}

// RebalanceTimeout is how long the group waits for [Listener.Revoked].
func (m *Member) RebalanceTimeout() time.Duration { return m.session.rebalance }

// leaveGrace is the longest that Leave takes.
const leaveGrace = 1500 * time.Millisecond

// Leave takes the member out of its group, unless it is static. If it fails,
// the member's partitions wait for its session to time out.
func (m *Member) Leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, leaveGrace)
	defer cancel()
	politely, cancel := context.WithTimeout(ctx, leaveGrace/3)
	defer cancel()
	if m.Client.LeaveGroupContext(politely) == nil {
		return
	}

	// The client leaves only once a join in flight is answered, which waits for the slowest
	// member. The group would then wait for this one, or give it partitions.
	who := m.Identity()
	if who.InstanceID != nil || who.MemberID == "" {
		return
	}
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.MemberID, request.Members = m.name, who.MemberID, []kmsg.LeaveGroupRequestMember{{MemberID: who.MemberID}}
	_, _ = request.RequestWith(ctx, m.Client)
}

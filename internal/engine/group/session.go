package group

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// session works out how long the group will surely keep a member. Under the classic
// protocol that is the client's timeout, from the last commit or join. Under KIP-848 it is
// the broker's timeout, from the last heartbeat; a commit does not start it again.
//
// The client does not show whether a heartbeat was accepted, only which broker answered.
// If that broker then accepts a commit, it was the coordinator already, or became so later
// and started the timeout then. Any other broker may have refused the heartbeat.
//
// The group also drops a member that takes longer than the rebalance timeout to give up
// partitions or to join again, however lately it has heard from it.
type session struct {
	timeout, rebalance, interval time.Duration // the client's; the last is between heartbeats
	static                       bool          // a classic group waits for such a member
	brokers                      time.Duration // the timeout under KIP-848, if it is known

	heartbeat atomic.Pointer[heartbeat] // the last to be answered; nil under the classic protocol
	committer atomic.Int32              // the broker that answered the last commit
	inTxn     atomic.Bool               // which was part of a transaction
	synced    atomic.Pointer[time.Time] // when the request that ended the last join was sent; nil under KIP-848
	revoking  atomic.Pointer[time.Time] // since when the client has been waiting for a handover
}

type heartbeat struct {
	sent   time.Time
	broker int32
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (s *session) OnBrokerE2E(broker kgo.BrokerMetadata, key int16, trip kgo.BrokerE2E) {
	if trip.Err() != nil {
		return
	}
	switch kmsg.Key(key) {
	case kmsg.ConsumerGroupHeartbeat:
		s.heartbeat.Store(&heartbeat{sent(trip), broker.NodeID})
		s.synced.Store(nil)
	case kmsg.SyncGroup:
		s.heartbeat.Store(nil)
		s.synced.Store(new(sent(trip)))
	case kmsg.OffsetCommit, kmsg.TxnOffsetCommit:
		s.committer.Store(broker.NodeID)
		s.inTxn.Store(kmsg.Key(key) == kmsg.TxnOffsetCommit)
	default:
	}
}

func sent(trip kgo.BrokerE2E) time.Time { return time.Now().Add(-trip.DurationE2E()) }

// Span is how long one proof of membership lasts.
func (m *Member) Span() time.Duration {
	switch s := &m.session; {
	case s.heartbeat.Load() != nil:
		return safely(cmp.Or(s.brokers, s.timeout))
	case s.static:
		return safely(s.timeout)
	default:
		return safely(min(s.timeout, s.rebalance))
	}
}

// safely keeps back a tenth of a timeout, for cancelled handlers to return.
func safely(timeout time.Duration) time.Duration { return timeout - timeout/10 }

// Proof is for a commit that is about to be sent. Once the group has accepted that, the
// function returns how long the member will surely keep its partitions, or the zero time.
func (m *Member) Proof(now time.Time) func() time.Time {
	s := &m.session
	last, revoking, span := s.heartbeat.Load(), s.revoking.Load(), m.Span()
	return func() (until time.Time) {
		switch {
		case last == nil && s.inTxn.Load(): // which does not start the timeout again, as the heartbeat before it did
			until = now.Add(span - min(s.interval, span/2))
		case last == nil:
			until = now.Add(span)
		case last.broker == s.committer.Load():
			until = last.sent.Add(span)
		}
		if revoking != nil && until.Sub(*revoking) > safely(s.rebalance) {
			return revoking.Add(safely(s.rebalance))
		}
		return until
	}
}

// Dropped reports whether a commit's error says that the member is no longer in its group.
func Dropped(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedInstanceID)
}

// ForgetJoin has the last join prove nothing, since the member has been dropped.
func (m *Member) ForgetJoin() { m.session.synced.Store(nil) }

// ProofOfJoin is how long a member that has joined will surely keep its partitions. It counts from the
// request, since the client reports a join only after the handover that follows, which can outlast a session.
// Under KIP-848 it is the zero time, since the client also reports a join after a heartbeat has failed.
func (m *Member) ProofOfJoin() time.Time {
	if synced := m.session.synced.Load(); synced != nil {
		return synced.Add(m.Span())
	}
	return time.Time{}
}

// LearnTimeout asks for the broker's session timeout, if that is the one that will
// count. After an error the client's stands in, whose default is the broker's too.
func (m *Member) LearnTimeout(ctx context.Context) error {
	if serverSide, _ := m.Client.OptValue(kgo.ServerSideBalancer).(bool); !serverSide {
		return nil
	}
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: m.name, ConfigNames: []string{"consumer.session.timeout.ms"}},
	}
	resp, err := req.RequestWith(ctx, m.Client)
	if err != nil {
		return err
	}
	for _, resource := range resp.Resources {
		for _, config := range resource.Configs {
			if config.Name == "consumer.session.timeout.ms" && config.Value != nil {
				millis, err := strconv.Atoi(*config.Value)
				m.session.brokers = time.Duration(millis) * time.Millisecond
				return err
			}
		}
	}
	return errors.New("the broker does not give the group's consumer.session.timeout.ms: allow DescribeConfigs on the group, or set kgo.SessionTimeout to it")
}

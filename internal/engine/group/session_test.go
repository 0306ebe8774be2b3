package group

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOnlyAHeartbeatToTheCoordinatorProvesMembershipUnderKIP848(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const former, coordinator = 1, 2
		m := &Member{session: session{timeout: 10 * time.Second, rebalance: time.Minute}}
		answered := func(key kmsg.Key, broker int32) {
			m.session.OnBrokerE2E(kgo.BrokerMetadata{NodeID: broker}, key.Int16(), kgo.BrokerE2E{})
		}
		commit := func(key kmsg.Key) time.Time {
			prove := m.Proof(time.Now())
			answered(key, coordinator)
			return prove()
		}
		answered(kmsg.SyncGroup, coordinator)
		assert.Equal(t, time.Now().Add(9*time.Second), commit(kmsg.OffsetCommit), "the classic protocol")

		for _, key := range []kmsg.Key{kmsg.OffsetCommit, kmsg.TxnOffsetCommit} {
			answered(key, former)
			answered(kmsg.ConsumerGroupHeartbeat, former)
			assert.Zero(t, m.ProofOfJoin())
			assert.Zero(t, commit(key))

			answered(kmsg.ConsumerGroupHeartbeat, coordinator)
			time.Sleep(time.Second)
			assert.Equal(t, time.Now().Add(8*time.Second), commit(key))
		}
	})
}

func TestAJoinProvesMembershipFromItsRequestHoweverLateItIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, began := &Member{session: session{timeout: 10 * time.Second, rebalance: time.Minute}}, time.Now()
		time.Sleep(time.Second)
		m.session.OnBrokerE2E(kgo.BrokerMetadata{}, kmsg.SyncGroup.Int16(), kgo.BrokerE2E{ReadWait: time.Second})
		time.Sleep(time.Minute) // a handover
		assert.Equal(t, began.Add(9*time.Second), m.ProofOfJoin())
	})
}

func TestAProofAllowsForAllThatCanEndAMembership(t *testing.T) {
	now := time.Now()
	for name, test := range map[string]struct {
		change func(*session)
		want   time.Duration
	}{
		"a commit":                  {func(*session) {}, 36 * time.Second},
		"a short rebalance timeout": {func(s *session) { s.rebalance = 10 * time.Second }, 9 * time.Second},
		"the same, but static":      {func(s *session) { s.rebalance, s.static = 10*time.Second, true }, 36 * time.Second},
		"a long handover":           {func(s *session) { s.revoking.Store(new(now.Add(-30 * time.Second))) }, 24 * time.Second},
		"a transaction":             {func(s *session) { s.OnBrokerE2E(kgo.BrokerMetadata{}, kmsg.TxnOffsetCommit.Int16(), kgo.BrokerE2E{}) }, 26 * time.Second},
	} {
		m := &Member{session: session{timeout: 40 * time.Second, rebalance: time.Minute, interval: 10 * time.Second}}
		test.change(&m.session)
		assert.Equal(t, test.want, m.Proof(now)().Sub(now), name)
	}
}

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
		m := &Member{session: session{timeout: 10 * time.Second}}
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
		m, began := &Member{session: session{timeout: 10 * time.Second}}, time.Now()
		time.Sleep(time.Second)
		m.session.OnBrokerE2E(kgo.BrokerMetadata{}, kmsg.SyncGroup.Int16(), kgo.BrokerE2E{ReadWait: time.Second})
		time.Sleep(time.Minute) // a handover
		assert.Equal(t, began.Add(9*time.Second), m.ProofOfJoin())
	})
}

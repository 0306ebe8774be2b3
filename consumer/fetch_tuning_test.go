package consumer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAFetchIsSizedByItsRecordsTheBrokersDistanceAndTheBudget(t *testing.T) {
	for name, c := range map[string]struct {
		inflated int // each record's bytes, which are 10 on the wire
		wait     time.Duration
		records  int
	}{
		"small records nearby":   {0, time.Millisecond, fewRecords},
		"small records far away": {0, 5 * time.Millisecond, 50_000},
		"an idle broker":         {0, time.Second, 16 << 20 / recordCost},
		"records that inflate":   {16<<10 - recordCost, time.Second, 1024},
	} {
		t.Run(name, func(t *testing.T) {
			s := fetchSizer{target: 16 << 20}
			_, due := s.next()
			require.False(t, due)
			s.OnBrokerE2E(kgo.BrokerMetadata{}, kmsg.Fetch.Int16(), kgo.BrokerE2E{ReadWait: c.wait})
			s.OnBrokerE2E(kgo.BrokerMetadata{}, kmsg.JoinGroup.Int16(), kgo.BrokerE2E{ReadWait: time.Minute})
			const n = 30_000
			s.OnFetchBatchRead(kgo.BrokerMetadata{}, "", 0, kgo.FetchBatchMetrics{NumRecords: n, CompressedBytes: 10 * n, UncompressedBytes: c.inflated * n})
			wire, due := s.next()
			require.True(t, due)
			require.InDelta(t, 10*c.records, wire, 10)
		})
	}
}

package consumer

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchSizer keeps a fetch near a size in memory. Kafka's limit counts compressed
// bytes, which can become a hundred times as many.
type fetchSizer struct {
	target         int64
	most, mostEach int32 // the client's own limits, for a fetch and for a partition

	wire, memory, records atomic.Int64 // of the batches read since the last adjustment
	waited, answers       atomic.Int64 // of their fetches
}

const (
	recordCost = int(unsafe.Sizeof(kgo.Record{}))

	// firstFetch is the limit until something is known of the records.
	firstFetch = 256 << 10

	// Few records keep the client's structs within the processor's cache, and quick for
	// the garbage collector to scan. But it parses nothing while it waits for a broker,
	// so a fetch has more if that wait would come to more than waitEach for a record.
	fewRecords = 32 << 10
	waitEach   = 100 * time.Nanosecond
)

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (s *fetchSizer) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, trip kgo.BrokerE2E) {
	if kmsg.Key(key) == kmsg.Fetch {
		s.waited.Add(int64(trip.DurationE2E()))
		s.answers.Add(1)
	}
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (s *fetchSizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	s.wire.Add(int64(batch.CompressedBytes))
	s.records.Add(int64(batch.NumRecords))
	s.memory.Add(int64(batch.UncompressedBytes + batch.NumRecords*recordCost))
	if batch.CompressionType != 0 {
		s.memory.Add(int64(batch.UncompressedBytes / 2)) // the room to spare in a pooled buffer
	}
}

// adopt notes a new client's limits, and starts it with small fetches.
func (s *fetchSizer) adopt(client *kgo.Client) {
	s.most, s.mostEach = client.OptValue(kgo.FetchMaxBytes).(int32), client.OptValue(kgo.FetchMaxPartitionBytes).(int32)
	client.UpdateFetchMaxBytes(min(firstFetch, s.most), min(firstFetch, s.mostEach))
}

// apply sets the client's limits from what has been read lately.
func (s *fetchSizer) apply(client *kgo.Client) {
	if wire, due := s.next(); due {
		limit := int32(min(max(wire, 1), float64(s.most))) // a broker always sends one batch
		client.UpdateFetchMaxBytes(limit, min(limit, s.mostEach))
	}
}

// next is the compressed size of a good fetch, once enough has been read to tell.
func (s *fetchSizer) next() (wire float64, due bool) {
	records := max(fewRecords, s.waited.Load()/max(s.answers.Load(), 1)/int64(waitEach))
	fetches := max(float64(s.memory.Load())/float64(s.target), float64(s.records.Load())/float64(records))
	if fetches < 0.25 {
		return 0, false
	}
	wire = float64(s.wire.Load()) / fetches
	for _, sum := range []*atomic.Int64{&s.wire, &s.memory, &s.records, &s.waited, &s.answers} {
		sum.Store(0)
	}
	return wire, true
}

package consumer

import (
	"context"
	"encoding/binary"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

// parse has the client's own parser read a batch of n records from the pool, and
// returns those from an offset on. Each has its offset as its value.
func parse(pool *recordPool, first, n, from int) []*kgo.Record {
	batch := kmsg.RecordBatch{FirstOffset: int64(first), Magic: 2, NumRecords: int32(n), LastOffsetDelta: int32(max(n-1, 0))}
	for i := range n {
		r := kmsg.Record{OffsetDelta: int32(i), Value: make([]byte, 100)}
		binary.BigEndian.PutUint64(r.Value, uint64(first+i))
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		batch.Records = r.AppendTo(batch.Records)
	}
	batch.Length = int32(len(batch.AppendTo(nil)) - 12)
	fetched, _ := kgo.ProcessFetchPartition(
		kgo.ProcessFetchPartitionOpts{Offset: int64(from), DisableCRCValidation: true, Pools: []kgo.Pool{pool}},
		&kmsg.FetchResponseTopicPartition{RecordBatches: batch.AppendTo(nil)}, kgo.DefaultDecompressor(), nil)
	return fetched.Records
}

func TestPooledRecordsStayIntactUntilTheyAreRecycled(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type held struct {
			from    int
			records []*kgo.Record
		}
		pool := &recordPool{fetchBytes: 1 << 20}
		var out []held
		next := 0
		pick := func(t *rapid.T) int {
			if len(out) == 0 {
				t.Skip("nothing is out")
			}
			return rapid.IntRange(0, len(out)-1).Draw(t, "batch")
		}
		t.Repeat(map[string]func(*rapid.T){
			"parse": func(t *rapid.T) {
				n := rapid.IntRange(0, 60).Draw(t, "records")
				skipped := rapid.IntRange(0, n).Draw(t, "skipped")
				out = append(out, held{next + skipped, parse(pool, next, n, next+skipped)})
				require.Len(t, out[len(out)-1].records, n-skipped)
				next += n
			},
			"recycle": func(t *rapid.T) {
				h := &out[pick(t)]
				n := max(len(h.records)-rapid.IntRange(0, 1).Draw(t, "left"), 0)
				recycle(h.records[:n])
				h.from, h.records = h.from+n, h.records[n:]
			},
			"poll":    func(*rapid.T) { pool.seal() },
			"discard": func(t *rapid.T) { i := pick(t); out = slices.Delete(out, i, i+1) },
			"": func(t *rapid.T) {
				for _, h := range out {
					for i, r := range h.records {
						if want := h.from + i; r.Offset != int64(want) || binary.BigEndian.Uint64(r.Value) != uint64(want) {
							t.Fatalf("record %d has become %d", want, r.Offset)
						}
					}
				}
			},
		})
	})
}

func TestOverlappingFetchesOfUnevenBatchesComeToReuseAFewSlabs(t *testing.T) {
	pool := &recordPool{fetchBytes: 1 << 20}
	known := map[*kgo.Record]bool{}
	var previous []*kgo.Record
	for fetch := range 100 {
		var records []*kgo.Record
		for _, n := range []int{1 + fetch%7, 0, 100 - fetch%50, 30} {
			records = append(records, parse(pool, 0, n, 0)...)
		}
		for _, r := range records {
			known[r] = true
		}
		pool.seal()
		recycle(previous)
		previous = records
	}
	require.Less(t, len(known), 2000, "of over 10,000 records")
}

func TestThePoolDoesNotKeepFetchesAlive(t *testing.T) {
	// Each case returns a value that nothing needs any more, and the records still in use.
	for name, leave := range map[string]func(*recordPool) (*byte, []*kgo.Record){
		"one that was discarded": func(pool *recordPool) (*byte, []*kgo.Record) {
			return &parse(pool, 0, 10, 0)[0].Value[0], nil
		},
		"one that was discarded by the last poll": func(pool *recordPool) (*byte, []*kgo.Record) {
			discarded := parse(pool, 0, 10, 0)
			pool.seal()
			return &discarded[0].Value[0], parse(pool, 0, 10, 0)
		},
		"one that was larger than a fetch should be": func(pool *recordPool) (*byte, []*kgo.Record) {
			records := parse(pool, 0, 2*pool.fetchBytes/recordCost, 0)
			defer recycle(records)
			return (*byte)(unsafe.Pointer(records[0])), nil
		},
		"one that began in mid-batch": func(pool *recordPool) (*byte, []*kgo.Record) {
			records := parse(pool, 0, 10, 5)
			defer recycle(records)
			return &records[0].Value[0], nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			pool := &recordPool{fetchBytes: 1 << 20}
			recycle(parse(pool, 0, 1000, 0)) // which leaves a slab with room for many fetches
			value, inUse := leave(pool)
			watched := weak.Make(value)
			runtime.GC()
			require.Nil(t, watched.Value())
			runtime.KeepAlive(pool)
			runtime.KeepAlive(inUse)
		})
	}
}

func TestThePoolsLetGoOfWhatIsNoLongerUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pools := &reuse{recordPool{fetchBytes: 1 << 20}, inflatePool{fetchBytes: 1 << 20}}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go pools.trimUntil(ctx)
		records, buffer := parse(&pools.records, 0, 10, 0), make([]byte, smallestPooled)
		slab, bytes := weak.Make(records[0]), weak.Make(&buffer[0])
		recycle(records)
		pools.buffers.PutDecompressBytes(buffer)
		runtime.GC()
		require.NotNil(t, slab.Value())
		require.NotNil(t, bytes.Value())

		time.Sleep(trimEvery)
		synctest.Wait()
		runtime.GC()
		require.Nil(t, slab.Value())
		require.Nil(t, bytes.Value())
	})
}

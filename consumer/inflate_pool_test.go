package consumer

import (
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"
)

// inflate does what the client does with a compressed batch, and returns the buffer that it got.
func (p *inflatePool) inflate(compressed, inflated int) []byte {
	buffer := p.GetDecompressBytes(make([]byte, compressed), kgo.CodecZstd)
	p.OnFetchBatchRead(kgo.BrokerMetadata{}, "", 0, kgo.FetchBatchMetrics{
		CompressionType: uint8(kgo.CodecZstd), CompressedBytes: compressed, UncompressedBytes: inflated,
	})
	return buffer
}

func TestASizeLiesBetweenItsClassAndTheNext(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(smallestPooled, 1<<30).Draw(t, "size")
		class := classOf(n)
		require.LessOrEqual(t, classSize(class), n)
		require.Greater(t, classSize(class+1), n)
		require.LessOrEqual(t, classSize(class+1), n+n/classSteps)
	})
}

func TestBatchesThatInflateAlikeGetBuffersThatFit(t *testing.T) {
	pool := &inflatePool{fetchBytes: 16 << 20}
	for i := range 100 {
		compressed := 10_000 + i%7*1000
		inflated := compressed * (50 - i%3) / 10
		buffer := pool.inflate(compressed, inflated)
		if i >= 10 {
			require.GreaterOrEqual(t, cap(buffer), inflated)
			require.Less(t, cap(buffer), inflated*5/4)
		}
		pool.PutDecompressBytes(buffer)
	}
}

func TestABufferThatComesBackIsLentAgain(t *testing.T) {
	pool := &inflatePool{fetchBytes: 1 << 20}
	for range 5 {
		pool.inflate(1000, 5000)
	}
	buffer := pool.inflate(1000, 5000)
	pool.PutDecompressBytes(buffer)
	require.Same(t, &buffer[0], &pool.inflate(1000, 5000)[0])
	require.NotSame(t, &buffer[0], &pool.inflate(1000, 5000)[0])
}

func TestBuffersThatAreNeverAskedForDoNotPileUp(t *testing.T) {
	const size = 100 << 10
	pool := &inflatePool{fetchBytes: 10 * size}
	var given []weak.Pointer[byte]
	for range 100 {
		buffer := make([]byte, size)
		given = append(given, weak.Make(&buffer[0]))
		pool.PutDecompressBytes(buffer)
	}
	runtime.GC()
	require.LessOrEqual(t, len(slices.DeleteFunc(given, func(b weak.Pointer[byte]) bool { return b.Value() == nil })), 5)
	runtime.KeepAlive(pool)
}

func TestBuffersStayInProportionToAFetchHoweverItsBatchesInflate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pool := &inflatePool{fetchBytes: 1 << 20}
		for range rapid.IntRange(1, 3).Draw(t, "fetches") {
			needed, held := 0, 0
			for range rapid.IntRange(1, 10).Draw(t, "partitions") {
				compressed := rapid.IntRange(20, 20_000).Draw(t, "compressed")
				inflated := compressed * rapid.SampledFrom([]int{1, 2, 3, 4, 100, 1000}).Draw(t, "ratio")
				for range rapid.IntRange(1, 20).Draw(t, "batches") {
					needed, held = needed+inflated, held+max(cap(pool.inflate(compressed, inflated)), inflated)
				}
			}
			require.LessOrEqual(t, held, needed*3/2+pool.fetchBytes/3)
		}
	})
}

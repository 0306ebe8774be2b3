package consumer

import (
	"math/bits"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// inflatePool lets the client reuse the buffers that it decompresses batches into,
// once their records have been copied into chunks. A batch does not say how large it
// will be, so its buffer is chosen by how those before it inflated. One that proves
// too small is replaced by the client. One that proves far too large is a small part
// of what was guessed right before it, and of a fetch.
type inflatePool struct {
	fetchBytes int
	classes    [bits.UintSize * classSteps]sync.Pool // by capacity

	mu     sync.Mutex
	ratio  float64 // the highest since a batch fell well short of it
	steady int     // the bytes inflated since then, up to fetchBytes
}

const (
	classSteps     = 8 // from one power of two to the next
	smallestPooled = 4 << 10
)

// classOf is the largest class whose size is at most n, which is at least classSteps.
func classOf(n int) int {
	shift := bits.Len(uint(n/classSteps)) - 1
	return shift*classSteps + n>>shift - classSteps
}

func classSize(class int) int { return (classSteps + class%classSteps) << (class / classSteps) }

// GetDecompressBytes implements kgo.PoolDecompressBytes. After nil, the client allocates.
func (p *inflatePool) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	p.mu.Lock()
	likely, most := p.ratio*float64(len(compressed)), p.steady/4
	p.mu.Unlock()
	if likely < smallestPooled || likely > float64(most) {
		return nil
	}
	class := classOf(int(likely)) + 1
	if buffer, ok := p.classes[class].Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, classSize(class))
}

// PutDecompressBytes implements kgo.PoolDecompressBytes.
func (p *inflatePool) PutDecompressBytes(buffer []byte) {
	if cap(buffer) >= smallestPooled {
		p.classes[classOf(cap(buffer))].Put(&buffer)
	}
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (p *inflatePool) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	if batch.CompressionType == 0 || batch.CompressedBytes == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if ratio := float64(batch.UncompressedBytes) / float64(batch.CompressedBytes); ratio < p.ratio*3/4 {
		p.ratio, p.steady = ratio, 0
	} else {
		p.ratio, p.steady = max(ratio, p.ratio), min(p.steady+batch.UncompressedBytes, p.fetchBytes)
	}
}

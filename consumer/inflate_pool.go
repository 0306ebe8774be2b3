package consumer

import (
	"math/bits"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// inflatePool lends the buffers that batches are decompressed into. A batch does not
// say how large it will be, so its buffer is chosen by how those before it inflated.
// One that proves too small is replaced by the client. One that proves far too large
// is a small part of what was guessed right before it, and of a fetch.
type inflatePool struct {
	fetchBytes int

	mu     sync.Mutex
	ratio  float64 // the highest since a batch fell well short of it
	steady int     // the bytes inflated since then, up to fetchBytes

	free      map[int][][]byte // by class
	freeBytes int              // at most half of fetchBytes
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
	buffer, size := p.take(len(compressed))
	if buffer == nil && size > 0 {
		return make([]byte, size)
	}
	return buffer
}

// take returns the size that suits a batch, or zero, and a free buffer if there is one.
func (p *inflatePool) take(compressed int) (buffer []byte, size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	likely := p.ratio * float64(compressed)
	if likely < smallestPooled || likely > float64(p.steady/4) {
		return nil, 0
	}
	class := classOf(int(likely)) + 1
	if free, last := p.free[class], len(p.free[class])-1; last >= 0 {
		buffer, free[last], p.free[class] = free[last], nil, free[:last]
		p.freeBytes -= cap(buffer)
	}
	return buffer, classSize(class)
}

// PutDecompressBytes implements kgo.PoolDecompressBytes. It is also given the buffers
// that the client allocated. A full pool starts afresh, in case none of its sizes is wanted.
func (p *inflatePool) PutDecompressBytes(buffer []byte) {
	size, most := cap(buffer), p.fetchBytes/2
	if size < smallestPooled || size > most {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.free == nil || p.freeBytes+size > most {
		p.free, p.freeBytes = map[int][][]byte{}, 0
	}
	p.free[classOf(size)] = append(p.free[classOf(size)], buffer)
	p.freeBytes += size
}

func (p *inflatePool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free, p.freeBytes = nil, 0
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

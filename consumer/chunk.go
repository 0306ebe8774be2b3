package consumer

import (
	"strings"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/header"
	"github.com/sluice/sluice/internal/schedule"
	"github.com/sluice/sluice/internal/track"
)

// chunk is a copy of some consecutive records of one partition. Copying makes the
// budget exact, since one stuck record would otherwise pin a whole fetch, and
// gives the garbage collector almost nothing to scan. A chunk's records never
// change once it is admitted, and its memory is released when all are finished.
type chunk struct {
	partition *partition
	fetched   time.Time
	offsets   []int64
	entries   []entry
	data      []byte
	headers   sluice.Headers
	trails    []header.Trail // only on retry and replay topics
	size      int

	// Guarded by the engine's mutex.
	firstSeq   int64
	block      *track.Block[*chunk]
	unfinished int
}

// entry locates a record's parts: its key, then its value, then its headers' values.
type entry struct {
	millis     int64
	at         uint32
	key, value int32  // lengths, or -1 for nil
	headerEnd  uint32 // in the chunk's headers, where the previous entry's end too
}

const (
	chunkRecords = 1024 // so few stay in the processor's cache while they are chosen, copied and recycled
	chunkBytes   = 256 << 10

	entryCost  = int(unsafe.Sizeof(entry{})) + 8 + 1 // with its offset, and the tracker's flag
	headerCost = int(unsafe.Sizeof(sluice.Header{}))
	trailCost  = int(unsafe.Sizeof(header.Trail{}))
	chunkCost  = 512
	laneCost   = 160 // for each record, when it may have a lane to itself
)

// payload is the bytes of a record that are copied into a chunk's data.
func payload(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Value)
	}
	return size
}

// newChunk copies the records that were chosen.
func newChunk(p *partition, records []*kgo.Record, pick *choice) *chunk {
	c := &chunk{
		partition: p,
		fetched:   time.Now(),
		offsets:   make([]int64, len(records)),
		entries:   make([]entry, len(records)),
		headers:   make(sluice.Headers, 0, pick.headers),
		size:      chunkCost + pick.cost,
	}
	data := make([]byte, 0, pick.bytes)
	var previous sluice.Headers
	for i, r := range records {
		at := len(data)
		if len(r.Key) > 0 {
			data = append(data, r.Key...)
		}
		data = append(data, r.Value...)
		for j, h := range r.Headers {
			// Most records repeat the names of the one before.
			if j < len(previous) && previous[j].Key == h.Key {
				h.Key = previous[j].Key
			} else {
				h.Key = strings.Clone(h.Key)
				c.size += len(h.Key)
			}
			data = append(data, h.Value...)
			h.Value = cut(data, len(data)-len(h.Value), length(h.Value))
			c.headers = append(c.headers, h)
		}
		previous = c.headers[len(c.headers)-len(r.Headers):]
		c.offsets[i] = r.Offset
		e := &c.entries[i]
		e.millis, e.at = r.Timestamp.UnixMilli(), uint32(at)
		e.key, e.value, e.headerEnd = length(r.Key), length(r.Value), uint32(len(c.headers))
	}
	c.data = data
	if p.returned {
		c.readTrails()
	}
	return c
}

func (c *chunk) readTrails() {
	c.trails = make([]header.Trail, len(c.entries))
	c.size += len(c.trails) * trailCost
	for i := range c.trails {
		if t, ok := header.ReadTrail(record{c, i}.headers()); ok {
			c.trails[i] = header.Trail{Origin: t.Origin, Attempts: t.Attempts, Due: t.Due, Replayed: t.Replayed}
			if !t.Time.IsZero() {
				c.entries[i].millis = t.Time.UnixMilli()
			}
		} else {
			c.trails[i].Origin = c.partition.at(c.offsets[i])
		}
	}
}

func length(b []byte) int32 {
	if b == nil {
		return -1
	}
	return int32(len(b))
}

// cut is the inverse of length. Appending to its result does not touch data.
func cut(data []byte, at int, length int32) []byte {
	if length < 0 {
		return nil
	}
	end := at + int(length)
	return data[at:end:end]
}

// record is one record of a chunk.
type record struct {
	chunk *chunk
	index int
}

// recordOf is an item's first record.
func recordOf(item schedule.Item[*chunk]) record {
	return record{item.Chunk, int(item.Seq - item.Chunk.firstSeq)}
}

func (r record) seq() int64                { return r.chunk.firstSeq + int64(r.index) }
func (r record) offset() int64             { return r.chunk.offsets[r.index] }
func (r record) size() int                 { return r.span(1) }
func (r record) time() time.Time           { return time.UnixMilli(r.chunk.entries[r.index].millis) }
func (r record) position() sluice.Position { return r.chunk.partition.at(r.offset()) }

// span is the size of n records, from this one on.
func (r record) span(n int) int {
	entries, end := r.chunk.entries[r.index:], len(r.chunk.data)
	if n < len(entries) {
		end = int(entries[n].at)
	}
	return end - int(entries[0].at)
}

func (r record) key() []byte {
	e := &r.chunk.entries[r.index]
	return cut(r.chunk.data, int(e.at), e.key)
}

func (r record) value() []byte {
	e := &r.chunk.entries[r.index]
	return cut(r.chunk.data, int(e.at)+int(max(e.key, 0)), e.value)
}

func (r record) headers() sluice.Headers {
	if len(r.chunk.headers) == 0 {
		return nil
	}
	var from uint32
	if r.index > 0 {
		from = r.chunk.entries[r.index-1].headerEnd
	}
	if to := r.chunk.entries[r.index].headerEnd; to > from {
		return r.chunk.headers[from:to:to]
	}
	return nil
}

// raw is the record as a Router sees it. Its bytes are the chunk's.
func (r record) raw() sluice.Record {
	return sluice.Record{Position: r.position(), Key: r.key(), Value: r.value(), Headers: r.headers(), Time: r.time()}
}

// trail is the record's history, which is empty on a source topic.
func (r record) trail() header.Trail {
	if r.chunk.trails == nil {
		return header.Trail{Origin: r.position()}
	}
	return r.chunk.trails[r.index]
}

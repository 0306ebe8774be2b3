package outgoing

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice"
)

// Marshal gives r's key, value, headers and time as Kafka writes a record inside a
// batch of version 2, with the time in milliseconds since 1970 as its timestamp delta.
func (r *Record) Marshal() []byte {
	stored := kmsg.Record{TimestampDelta64: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
	stored.Headers = make([]kmsg.Header, 0, 4) // which stays on the stack
	for _, h := range r.Headers {
		stored.Headers = append(stored.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
	}
	// The length comes first. It is written as one zero byte, and then replaced.
	const room = binary.MaxVarintLen32
	b := stored.AppendTo(make([]byte, room-1, r.WireBytes()))
	length := binary.AppendVarint(make([]byte, 0, room), int64(len(b)-room))
	b = b[room-len(length):]
	copy(b, length)
	return b
}

var errDamaged = errors.New("the stored record is damaged")

// Unmarshal fills r, which is new, from what [Record.Marshal] gave. It keeps b, which must not change.
func (r *Record) Unmarshal(b []byte) error {
	var stored kmsg.Record
	length, start := binary.Varint(b)
	if start <= 0 || length != int64(len(b)-start) || stored.UnsafeReadFrom(b) != nil {
		return errDamaged
	}
	r.Key, r.Value, r.Timestamp = stored.Key, stored.Value, time.UnixMilli(stored.TimestampDelta64)
	r.Headers = make([]sluice.Header, len(stored.Headers))
	size := len(r.Key) + len(r.Value)
	for i, h := range stored.Headers {
		r.Headers[i] = sluice.Header{Key: h.Key, Value: h.Value}
		size += len(h.Value)
	}
	r.buf = b[:size] // only its length is used
	return nil
}

// Fits reports whether a topic with this max.message.bytes takes r, even if it does not compress.
func (r *Record) Fits(limit int) bool { return r.WireBytes()+batchFraming <= limit }

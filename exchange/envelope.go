package exchange

import (
	"bytes"
	"encoding/binary"

	"github.com/sluice/sluice"
)

// A stored message is 'M', its ID, its body, and each header's key and value.
// Each field is a uvarint of its length plus one, or 0 for nil, and its bytes.
// A burial puts 'D', the queue's name and the reason in front, a line each.

// size is what counts against [MaxMessageBytes].
func (m *Message) size() int {
	size := len(m.ID) + len(m.Body)
	for _, h := range m.Headers {
		size += len(h.Key) + len(h.Value) + 2
	}
	return size
}

func appendEnvelope(buf []byte, m *Message) []byte {
	buf = appendField(append(buf, 'M'), m.ID)
	buf = appendBytes(buf, m.Body)
	for _, h := range m.Headers {
		buf = appendBytes(appendField(buf, h.Key), h.Value)
	}
	return buf
}

func appendBytes(buf, field []byte) []byte {
	if field == nil {
		return append(buf, 0)
	}
	return appendField(buf, field)
}

func appendField[F string | []byte](buf []byte, field F) []byte {
	return append(binary.AppendUvarint(buf, uint64(len(field))+1), field...)
}

// readEnvelope fills d from a stored message, whose bytes it keeps, and reports
// whether they were well formed.
func (d *Delivery) readEnvelope(stored []byte) (ok bool) {
	for len(stored) > 0 && stored[0] == 'D' {
		from, rest, _ := bytes.Cut(stored[1:], []byte("\n"))
		reason, rest, _ := bytes.Cut(rest, []byte("\n"))
		if stored = rest; d.DeadFrom == "" { // the latest burial is the outermost
			d.DeadFrom, d.DeadReason = string(from), string(reason)
		}
	}
	r := fieldReader{}
	r.rest, r.ok = bytes.CutPrefix(stored, []byte("M"))
	d.ID, d.Body = string(r.next()), r.next()
	for r.ok && len(r.rest) > 0 {
		d.Headers = append(d.Headers, sluice.Header{Key: string(r.next()), Value: r.next()})
	}
	return r.ok
}

type fieldReader struct {
	rest []byte
	ok   bool
}

func (r *fieldReader) next() []byte {
	size, n := binary.Uvarint(r.rest)
	if n <= 0 || size > uint64(len(r.rest)-n)+1 {
		r.ok = false
		return nil
	}
	if r.rest = r.rest[n:]; size == 0 {
		return nil
	}
	field := r.rest[: size-1 : size-1]
	r.rest = r.rest[size-1:]
	return field
}

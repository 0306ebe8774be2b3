package header

import (
	"slices"
	"strconv"
	"unsafe"

	"github.com/sluice/sluice"
)

// IDWriter makes messages' ids in shared allocations. The zero value is ready.
type IDWriter struct {
	arena []byte // the first used bytes belong to strings, and never change
	used  int

	near sluice.Position // buf holds its text, and so all but two digits of its neighbours'
	buf  []byte
}

// Copy is string(id).
func (w *IDWriter) Copy(id []byte) string { return asString(w.clone(id)) }

// Format is p.String(), made cheap for offsets that are close together.
func (w *IDWriter) Format(p sluice.Position) string {
	digits := uint64(p.Offset - w.near.Offset)
	if digits >= 100 || p.Offset < 100 || p.Partition != w.near.Partition || p.Topic != w.near.Topic {
		return w.formatAnew(p)
	}
	text := w.clone(w.buf)
	text[len(text)-2], text[len(text)-1] = '0'+byte(digits)/10, '0'+byte(digits)%10
	return asString(text)
}

func (w *IDWriter) formatAnew(p sluice.Position) string {
	w.buf = append(append(w.buf[:0], p.Topic...), '/')
	w.buf = append(strconv.AppendInt(w.buf, int64(p.Partition), 10), '/')
	w.buf = strconv.AppendInt(w.buf, p.Offset, 10)
	w.near = p
	w.near.Offset -= p.Offset % 100
	return w.Copy(w.buf)
}

// clone returns a copy that the writer never touches again.
func (w *IDWriter) clone(id []byte) []byte {
	const arenaSize = 2 << 10
	if len(id) > arenaSize/4 {
		return slices.Clone(id)
	}
	if len(w.arena)-w.used < len(id) {
		w.arena, w.used = make([]byte, arenaSize), 0
	}
	start := w.used
	w.used += copy(w.arena[start:], id)
	return w.arena[start:w.used]
}

func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

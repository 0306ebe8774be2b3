package header

import (
	"strconv"
	"unsafe"

	"github.com/sluice/sluice"
)

// IDWriter makes messages' ids in shared allocations. The zero value is ready.
type IDWriter struct {
	arena []byte // the first used bytes belong to strings, and never change
	used  int

	last sluice.Position
	size int // of last, formatted in buf
	buf  [300]byte
}

// Copy is string(id).
func (w *IDWriter) Copy(id []byte) string {
	const arenaSize = 2 << 10
	if len(id) == 0 || len(id) > arenaSize/4 {
		return string(id)
	}
	if len(w.arena)-w.used < len(id) {
		w.arena, w.used = make([]byte, arenaSize), 0
	}
	start := w.used
	w.used += copy(w.arena[start:], id)
	return unsafe.String(&w.arena[start], len(id))
}

// Format is p.String(), made cheap for consecutive offsets.
func (w *IDWriter) Format(p *sluice.Position) string {
	if w.last.Offset++; w.last == *p {
		i := w.size - 1
		for ; w.buf[i] == '9'; i-- {
			w.buf[i] = '0'
		}
		if w.buf[i] != '/' {
			w.buf[i]++
			return w.Copy(w.buf[:w.size])
		}
	}
	text := append(append(w.buf[:0], p.Topic...), '/')
	text = append(strconv.AppendInt(text, int64(p.Partition), 10), '/')
	if text = strconv.AppendInt(text, p.Offset, 10); len(text) <= len(w.buf) { // unless a header gave a false topic
		w.last, w.size = *p, len(text)
	} else {
		w.last = sluice.Position{}
	}
	return w.Copy(text)
}

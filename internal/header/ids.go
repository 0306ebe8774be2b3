package header

import (
	"strconv"
	"strings"

	"github.com/sluice/sluice"
)

// IDWriter makes messages' ids in a few shared allocations. Its methods are told
// about how many more it will make, this one included.
type IDWriter struct {
	text strings.Builder
	last sluice.Position
	size int // of last, formatted in buf
	buf  [300]byte
}

// Copy is string(id).
func (w *IDWriter) Copy(id []byte, left int) string {
	start := w.text.Len()
	if w.text.Cap()-start < len(id) {
		w.text, start = strings.Builder{}, 0
		w.text.Grow(max(min((len(id)+1)*left, 16<<10), len(id)))
	}
	w.text.Write(id)
	return w.text.String()[start:]
}

// Format is p.String(), made cheap for consecutive offsets.
func (w *IDWriter) Format(p *sluice.Position, left int) string {
	if w.last.Offset++; w.last == *p {
		i := w.size - 1
		for ; w.buf[i] == '9'; i-- {
			w.buf[i] = '0'
		}
		if w.buf[i] != '/' {
			w.buf[i]++
			return w.Copy(w.buf[:w.size], left)
		}
	}
	text := append(append(w.buf[:0], p.Topic...), '/')
	text = append(strconv.AppendInt(text, int64(p.Partition), 10), '/')
	if text = strconv.AppendInt(text, p.Offset, 10); len(text) <= len(w.buf) { // unless a header gave a false topic
		w.last, w.size = *p, len(text)
	} else {
		w.last = sluice.Position{}
	}
	return w.Copy(text, left)
}

package track

import (
	"iter"
	"slices"
)

// pins are the offsets, in rising order, that a commit names even when it has no room for those before them.
type pins []int64

const mostPins = 512

// Pin has the metadata name an offset, once it is finished, in preference to others. The next owner may
// then skip its record and be given earlier ones of the same key, so pin only one whose key has moved past it.
func (t *Tracker[D]) Pin(offset int64) {
	t.pins = t.pins.from(t.Commit().Offset)
	if i, found := slices.BinarySearch(t.pins, offset); !found && len(t.pins) < mostPins {
		t.pins = slices.Insert(t.pins, i, offset)
	}
}

func (p pins) below(offset int64) pins {
	n, _ := slices.BinarySearch(p, offset)
	return p[:n]
}

func (p pins) from(offset int64) pins { return p[len(p.below(offset)):] }

// split cuts rising ranges so that each pin has one to itself, and says which those are.
func (p pins) split(ranges iter.Seq[Range]) iter.Seq2[Range, bool] {
	return func(yield func(Range, bool) bool) {
		for r := range ranges {
			for _, pin := range p.from(r.From).below(r.To) {
				if pin > r.From && !yield(Range{r.From, pin}, false) || !yield(Range{pin, pin + 1}, true) {
					return
				}
				r.From = pin + 1
			}
			if r.From < r.To && !yield(r, false) {
				return
			}
		}
	}
}

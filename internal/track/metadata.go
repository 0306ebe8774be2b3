package track

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"
	"strings"
)

// This file is version 1 of the commit metadata, which docs/formats.md describes.
const (
	metadataPrefix = "sluice.v1."
	originSize     = 8
	checksumSize   = 4

	// MaxMetadata is the longest metadata that Kafka accepts by default.
	MaxMetadata = 4096

	// beyond is an offset that no log reaches. The ends of epochs are written as ranges from there on.
	beyond = 1 << 62
)

var encoding = base64.RawURLEncoding

// Log says which topic offsets belong to. A name does not, as it can be used again.
type Log struct {
	ClusterID string
	TopicID   [16]byte
}

func (l Log) checksums() (cluster, topic uint32) {
	return crc32.ChecksumIEEE([]byte(l.ClusterID)), crc32.ChecksumIEEE(l.TopicID[:])
}

// Metadata names the log and describes the finished ranges above the commit point, in at most limit
// characters. It reports whether they all fitted. It takes further offsets as [Tracker.Commit] does.
//
// If they do not fit, it names all up to some offset, and past that only the pinned ones. No other
// may join them: the next owner would skip it, and yet be given an earlier record of its key.
func (t *Tracker[D]) Metadata(log Log, limit int, also ...int64) (metadata string, whole bool) {
	room := encoding.DecodedLen(max(limit-len(metadataPrefix), 0)) - checksumSize
	commit := t.Commit(also...).Offset
	cluster, topic := log.checksums()
	head := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, cluster), topic)
	head = binary.AppendUvarint(head, uint64(int64(max(t.next.Epoch, t.restored.epoch, -1))+1))
	pinned := t.pins.from(commit)
	pieces := pinned.split(t.Finished(also...))
	d := draft{head, commit}
	whole = d.addRanges(pieces, room, room)
	if !whole && len(pinned) > 0 {
		const pinSize = 6 // about
		d = draft{head, commit}
		d.addRanges(pieces, room-min(len(pinned)*pinSize, room/2), room)
	}
	d.addEnds(t.restored.continuing(t.ends, t.next), room)
	if len(d.data) > room {
		return "", whole
	}
	return metadataPrefix + encoding.EncodeToString(binary.BigEndian.AppendUint32(d.data, checksum(commit, d.data))), whole
}

// draft is metadata that is being written.
type draft struct {
	data []byte
	last int64 // the end of its last range, or the commit
}

func (d draft) with(r Range) draft {
	return draft{binary.AppendUvarint(binary.AppendUvarint(d.data, uint64(r.From-d.last)), uint64(r.To-r.From)), r.To}
}

// addRanges adds ranges until the draft has one length, and then the pinned ones until it has another.
func (d *draft) addRanges(ranges iter.Seq2[Range, bool], forAll, forPinned int) (whole bool) {
	whole = true
	for r, pinned := range ranges {
		longer := d.with(r)
		if pinned { // its length is padded, which tells the next owner to keep the pin
			longer.data[len(longer.data)-1] |= 0x80
			longer.data = append(longer.data, 0)
		}
		whole = whole && len(longer.data) <= forAll
		if !whole && (forPinned == forAll || pinned && len(longer.data) > forPinned) {
			break
		}
		if whole || pinned {
			*d = longer
		}
	}
	return whole
}

// beforeEnds is what the first end of an epoch is counted from.
var beforeEnds = Point{0, -2}

// addEnds adds as many of the latest ends as there is room for. Each is a range whose distance
// is the step in offset, and whose length is the step in epoch.
func (d *draft) addEnds(ends epochEnds, room int) {
	for ; len(ends) > 0; ends = ends[1:] {
		longer, last, previous := *d, int64(beyond), beforeEnds
		for _, end := range ends {
			from := last + end.Offset - previous.Offset
			last, previous = from+int64(end.Epoch)-int64(previous.Epoch), end
			longer = longer.with(Range{from, last})
		}
		if len(longer.data) <= room {
			*d = longer
			return
		}
	}
}

// readEnds is the reverse of addEnds.
func readEnds(ranges Ranges) (ends epochEnds) {
	last, end := int64(beyond), beforeEnds
	for _, r := range ranges {
		epoch := int64(end.Epoch) + r.To - r.From
		if r.From < last || epoch > math.MaxInt32 {
			return nil
		}
		last, end = r.To, Point{end.Offset + r.From - last, int32(epoch)}
		ends = append(ends, end)
	}
	return ends.latest()
}

// Resume returns a tracker that starts from a commit. Metadata that is foreign,
// damaged, or made for another offset or cluster is ignored.
//
// If the commit was made for an earlier topic of the same name, its offset means
// nothing: the tracker starts at [Unknown], and recreated is set.
func Resume[D any](at Point, metadata string, log Log) (t *Tracker[D], recreated bool) {
	t = New[D](at)
	text, ours := strings.CutPrefix(metadata, metadataPrefix)
	data, err := encoding.DecodeString(text)
	if !ours || err != nil || len(data) < originSize+checksumSize || at.Offset < 0 {
		return t, false
	}
	body, sum := data[:len(data)-checksumSize], data[len(data)-checksumSize:]
	cluster, topic := log.checksums()
	if binary.BigEndian.Uint32(sum) != checksum(at.Offset, body) || binary.BigEndian.Uint32(body) != cluster {
		return t, false
	}
	if was := binary.BigEndian.Uint32(body[4:]); was != topic {
		// Topics had no ids before Kafka 2.8, and get them on an upgrade.
		if _, noID := (Log{}).checksums(); was == noID || topic == noID {
			return t, false
		}
		return New[D](Unknown), true
	}
	ranges, pinned, epoch, ok := parseBody(body[originSize:], at.Offset)
	if !ok {
		return t, false
	}
	ends := readEnds(ranges.from(beyond))
	t.ends = ends.before(at.Epoch)
	if ranges = ranges.below(beyond); len(ranges) > 0 {
		t.restored, t.high, t.pins = Restored{ranges, epoch, ends}, ranges[len(ranges)-1].To, pinned
	}
	return t, false
}

func parseBody(body []byte, commit int64) (ranges Ranges, pinned pins, epoch int32, ok bool) {
	ok = true
	padded := false // the last number was
	read := func(most int64) int64 {
		n, size := binary.Uvarint(body)
		if size <= 0 || n > uint64(most) {
			ok = false
			return 0
		}
		padded, body = size > 1 && body[size-1] == 0, body[size:]
		return int64(n)
	}
	epoch = int32(read(math.MaxInt32+1) - 1)
	for last := commit; ok && len(body) > 0; {
		from := last + read(math.MaxInt64-last)
		last = from + read(math.MaxInt64-from)
		ok = ok && last > from
		ranges = append(ranges, Range{from, last})
		if padded && len(pinned) < mostPins {
			pinned = append(pinned, from)
		}
	}
	return ranges, pinned, epoch, ok
}

func checksum(commit int64, body []byte) uint32 {
	bound := binary.BigEndian.AppendUint64(nil, uint64(commit))
	return crc32.Update(crc32.ChecksumIEEE(bound), crc32.IEEETable, body)
}

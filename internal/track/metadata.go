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
	body, whole := appendRanges(head, commit, pieces, room, room)
	if !whole && len(pinned) > 0 {
		const pinSize = 6 // about
		body, _ = appendRanges(head, commit, pieces, room-min(len(pinned)*pinSize, room/2), room)
	}
	if len(body) > room {
		return "", whole
	}
	return metadataPrefix + encoding.EncodeToString(binary.BigEndian.AppendUint32(body, checksum(commit, body))), whole
}

// appendRanges adds the ranges after an offset until the body has one length, and then the pinned ones until it has another.
func appendRanges(body []byte, last int64, ranges iter.Seq2[Range, bool], forAll, forPinned int) (_ []byte, whole bool) {
	whole = true
	for r, pinned := range ranges {
		longer := binary.AppendUvarint(binary.AppendUvarint(body, uint64(r.From-last)), uint64(r.To-r.From))
		if pinned { // its length is padded, which tells the next owner to keep the pin
			longer[len(longer)-1] |= 0x80
			longer = append(longer, 0)
		}
		whole = whole && len(longer) <= forAll
		if !whole && (forPinned == forAll || pinned && len(longer) > forPinned) {
			break
		}
		if whole || pinned {
			body, last = longer, r.To
		}
	}
	return body, whole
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
	if ranges, pinned, epoch, ok := parseBody(body[originSize:], at.Offset); ok {
		t.restored, t.high, t.pins = Restored{ranges, epoch}, ranges[len(ranges)-1].To, pinned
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
	return ranges, pinned, epoch, ok && len(ranges) > 0
}

func checksum(commit int64, body []byte) uint32 {
	bound := binary.BigEndian.AppendUint64(nil, uint64(commit))
	return crc32.Update(crc32.ChecksumIEEE(bound), crc32.IEEETable, body)
}

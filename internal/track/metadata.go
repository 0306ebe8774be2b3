package track

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"strings"
)

// This file is version 1 of the commit metadata, which docs/formats.md describes.
const (
	metadataPrefix = "sluice.v1."
	checksumSize   = 4

	// MaxMetadata is the longest metadata that Kafka accepts by default.
	MaxMetadata = 4096
)

var encoding = base64.RawURLEncoding

// Metadata describes the finished ranges above the commit point in at most limit
// characters, lowest first, and reports whether they all fitted. It is empty if
// there are none.
func (t *Tracker[D]) Metadata(topicID [16]byte, limit int) (metadata string, whole bool) {
	room := encoding.DecodedLen(max(limit-len(metadataPrefix), 0)) - checksumSize
	commit := t.Commit().Offset
	body := binary.AppendUvarint(nil, uint64(int64(max(t.next.Epoch, t.restoredEpoch, -1))+1))
	head, last, whole := len(body), commit, true
	for r := range t.Finished() {
		longer := binary.AppendUvarint(binary.AppendUvarint(body, uint64(r.From-last)), uint64(r.To-r.From))
		if whole = len(longer) <= room; !whole {
			break
		}
		body, last = longer, r.To
	}
	if len(body) == head {
		return "", whole
	}
	return metadataPrefix + encoding.EncodeToString(binary.BigEndian.AppendUint32(body, checksum(topicID, commit, body))), whole
}

// Restore takes up the metadata that was committed with the tracker's starting
// point. It is called before the first Add. Metadata that is foreign, damaged,
// or made for another topic or offset is ignored.
func (t *Tracker[D]) Restore(topicID [16]byte, metadata string) {
	text, ours := strings.CutPrefix(metadata, metadataPrefix)
	data, err := encoding.DecodeString(text)
	if !ours || err != nil || len(data) <= checksumSize || t.next.Offset < 0 {
		return
	}
	body, sum := data[:len(data)-checksumSize], data[len(data)-checksumSize:]
	if binary.BigEndian.Uint32(sum) != checksum(topicID, t.next.Offset, body) {
		return
	}
	if ranges, epoch, ok := parseBody(body, t.next.Offset); ok {
		t.restored, t.restoredEpoch, t.high = ranges, epoch, ranges[len(ranges)-1].To
	}
}

func parseBody(body []byte, commit int64) (ranges Ranges, epoch int32, ok bool) {
	ok = true
	read := func(most int64) int64 {
		n, size := binary.Uvarint(body)
		if size <= 0 || n > uint64(most) {
			ok = false
			return 0
		}
		body = body[size:]
		return int64(n)
	}
	epoch = int32(read(math.MaxInt32+1) - 1)
	for last := commit; ok && len(body) > 0; {
		from := last + read(math.MaxInt64-last)
		last = from + read(math.MaxInt64-from)
		ok = ok && last > from
		ranges = append(ranges, Range{from, last})
	}
	return ranges, epoch, ok && len(ranges) > 0
}

func checksum(topicID [16]byte, commit int64, body []byte) uint32 {
	bound := binary.BigEndian.AppendUint64(topicID[:], uint64(commit))
	return crc32.Update(crc32.ChecksumIEEE(bound), crc32.IEEETable, body)
}

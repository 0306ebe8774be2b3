package dedup

import (
	"encoding/binary"
	"strconv"
	"strings"
	"time"
)

// This file is version 1 of the stored format, which docs/formats.md describes.
//
// Redis charges about 100 bytes for a key but only a few for a field of a small
// hash, so ids are fields, spread over many hashes.
const (
	layoutVersion = ":v1:"

	groups         = 4096 // hashes in a group share a cluster slot
	hashesPerGroup = 64
	hashes         = groups * hashesPerGroup

	fieldSize = 12
	doneSize  = 4
	tokenSize = 10 // the first four bits are not the token's
	claimSize = doneSize + 1 + tokenSize
)

// spot is where a key lives.
type spot struct {
	hash       int
	key, field string
}

// locate finds the claims' spots, with one allocation for all their text.
func locate(prefix string, claims []Claim) []spot {
	spots := make([]spot, len(claims))
	var text strings.Builder
	text.Grow(len(claims) * (len(prefix) + len("{000}:00") + fieldSize))
	for i := range claims {
		id := claims[i].Key.digest()
		hash, start := int(binary.BigEndian.Uint32(id[:])>>14), text.Len()
		writeHashKey(&text, prefix, hash)
		middle := text.Len()
		text.Write(id[len(id)-fieldSize:])
		spots[i] = spot{hash, text.String()[start:middle], text.String()[middle:]}
	}
	return spots
}

func writeHashKey(text *strings.Builder, prefix string, hash int) {
	const hex = "0123456789abcdef"
	g, h := hash/hashesPerGroup, hash%hashesPerGroup
	text.WriteString(prefix)
	text.Write([]byte{'{', hex[g>>8], hex[g>>4&15], hex[g&15], '}', ':', hex[h>>4], hex[h&15]})
}

// value is a field's content. A done mark is the second at which it expires. A claim
// is the second at which its lease ends, how long it is kept after that, and its
// token. Values carry their times so that processes need not agree on them.
type value string

// released has always expired. Deleting the field instead could empty its hash,
// which would lose the hash's expiry.
const released value = "\x00\x00\x00\x00"

func doneValue(expires time.Time) value { return value(appendSecond(nil, expires)) }

func appendSecond(b []byte, t time.Time) []byte {
	return binary.BigEndian.AppendUint32(b, uint32(t.Unix()+1))
}

// claimValues is the claims' values, back to back.
type claimValues string

func newClaimValues(claims []Claim, leaseEnd time.Time, ttl time.Duration) claimValues {
	// A receipt can turn a claim into a done mark, so it is kept as long as one. The
	// seconds are a byte, rounded up, and a power of 4 to multiply it by, above the batch.
	seconds, power := (ttl+time.Second-1)/time.Second, uint64(0)
	for ; seconds >= 1<<8; power++ {
		seconds = (seconds + 3) / 4
	}
	head := append(appendSecond(make([]byte, 0, claimSize), leaseEnd), byte(seconds))
	var text strings.Builder
	text.Grow(len(claims) * claimSize)
	for i := range claims {
		token := claims[i].Token
		text.Write(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(head, power<<batchBits|token.Batch&batchMask), token.Index))
	}
	return claimValues(text.String())
}

func (v claimValues) at(i int) value { return value(v[i*claimSize:][:claimSize]) }

func (v value) isClaim() bool { return len(v) == claimSize }

// live reports whether v is well formed and has not expired.
func (v value) live(now time.Time) bool {
	var kept uint64
	if v.isClaim() {
		kept = uint64(v[doneSize]) << (2 * (v[doneSize+1] >> 4))
	} else if len(v) != doneSize {
		return false
	}
	return int64(bigEndian(v[:doneSize])+kept) > now.Unix()
}

func (v value) leaseEnd() time.Time { return time.Unix(int64(bigEndian(v[:doneSize])), 0) }

func (v value) tokenBytes() string { return string(v[claimSize-tokenSize:]) }

func (v value) token() Token {
	t := v.tokenBytes()
	return Token{bigEndian(t[:8]) & batchMask, uint16(bigEndian(t[8:]))}
}

func bigEndian[S ~string](s S) (n uint64) {
	for i := range len(s) {
		n = n<<8 | uint64(s[i])
	}
	return n
}

// receipt marks many claims of one batch done with a single write. It is a
// series of segments: the first byte's number and the count of bytes, two bytes
// each, then those bytes of a bitmap over the batch's indexes.
type receipt string

func receiptKey(prefix string, batch uint64) string {
	return prefix + "r:" + strconv.FormatUint(batch, 16)
}

func newReceipt(claims []Claim) receipt {
	first, last := claims[0].Token.Index/8, claims[0].Token.Index/8
	for i := range claims {
		first, last = min(first, claims[i].Token.Index/8), max(last, claims[i].Token.Index/8)
	}
	segment := make([]byte, 4+last-first+1)
	binary.BigEndian.PutUint16(segment, first)
	binary.BigEndian.PutUint16(segment[2:], last-first+1)
	for i := range claims {
		index := claims[i].Token.Index
		segment[4+index/8-first] |= 1 << (index % 8)
	}
	return receipt(segment)
}

func (r receipt) has(index uint16) bool {
	for len(r) >= 4 {
		at, size := int(index/8)-int(bigEndian(r[:2])), int(bigEndian(r[2:4]))
		if r = r[4:]; size > len(r) {
			return false
		}
		if at >= 0 && at < size && r[at]&(1<<(index%8)) != 0 {
			return true
		}
		r = r[size:]
	}
	return false
}

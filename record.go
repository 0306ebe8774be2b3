package sluice

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Record is a Kafka record as bytes: what codecs, filters and routers see. It
// prints as its Position alone, so logging one shows no key or value.
type Record struct {
	// Position is where the record is. Before it is written, only Topic is known.
	Position
	Key []byte
	// Value is nil in a tombstone, and empty but not nil in an empty record.
	Value   []byte
	Headers Headers
	Time    time.Time
}

// Position names one record in a cluster.
type Position struct {
	Topic     string
	Partition int32
	Offset    int64
}

// String formats the position as topic/partition/offset.
func (p Position) String() string {
	text := append(append(make([]byte, 0, 96), p.Topic...), '/')
	text = append(strconv.AppendInt(text, int64(p.Partition), 10), '/')
	return string(strconv.AppendInt(text, p.Offset, 10))
}

// ParsePosition reads what [Position.String] writes.
func ParsePosition(s string) (Position, error) {
	topic, rest, _ := strings.Cut(s, "/")
	partitionText, offsetText, _ := strings.Cut(rest, "/")
	partition, partitionErr := strconv.ParseUint(partitionText, 10, 31)
	offset, offsetErr := strconv.ParseUint(offsetText, 10, 63)
	if topic == "" || partitionErr != nil || offsetErr != nil {
		return Position{}, fmt.Errorf("sluice: position %q is not topic/partition/offset", s)
	}
	return Position{topic, int32(partition), int64(offset)}, nil
}

// Header is one of a record's headers: a string Key and a []byte Value.
type Header = kgo.RecordHeader

// Headers are a record's headers in order. A key may repeat.
type Headers []Header

// Get returns the value of the last header with the key, and whether there is one.
func (h Headers) Get(key string) ([]byte, bool) {
	for i := len(h) - 1; i >= 0; i-- {
		if h[i].Key == key {
			return h[i].Value, true
		}
	}
	return nil, false
}

// With returns a copy of h in which the key has just the given value.
func (h Headers) With(key string, value []byte) Headers {
	others := append(make(Headers, 0, len(h)+1), h...)
	others = slices.DeleteFunc(others, func(o Header) bool { return o.Key == key })
	return append(others, Header{Key: key, Value: value})
}

package exchange

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
)

// Message is what is sent to a queue or published to an exchange.
type Message struct {
	// ID is the sender's name for the message, and may be empty. A [ByID]
	// exchange routes by it. Messages with the same ID are not deduplicated.
	ID      string
	Body    []byte
	Headers sluice.Headers
	// Delay keeps the message hidden for this long after it is stored.
	Delay time.Duration
}

// Encode makes a Message of a typed value, for a [Worker] with the same codec.
// The codec sees destination, the name of a queue or exchange, as the topic.
func Encode[T any](ctx context.Context, c codec.Codec[T], destination string, value T) (Message, error) {
	record := sluice.Record{Position: sluice.Position{Topic: destination}}
	if err := c.Encode(ctx, &record, value); err != nil {
		return Message{}, fmt.Errorf("exchange: a message for %q: %w", destination, err)
	}
	return Message{Body: record.Value, Headers: record.Headers}, nil
}

// Delivery is one reception of a message.
type Delivery struct {
	ID      string
	Body    []byte
	Headers sluice.Headers

	// Receipt deletes, extends, releases or rejects this delivery.
	Receipt Receipt
	// Count is 1 for a message's first delivery from this queue.
	Count int
	// Sequence numbers the messages of a queue from 1, in the order they were stored.
	Sequence int64

	// DeadFrom is, for a message in a dead queue, the queue in which it died.
	DeadFrom string
	// DeadReason is why it died there.
	DeadReason string
}

// Receipt names one delivery, in the form of a UUID. Any process may redeem it,
// until the delivery's read timeout passes.
type Receipt string

// fields reads a receipt that Redis has just issued; see receipt.lua.
func (r Receipt) fields() (count int, sequence int64) {
	high, _ := strconv.ParseInt(string(r[15:18]), 16, 16)
	low, _ := strconv.ParseInt(string(r[20:23]), 16, 16)
	sequence, _ = strconv.ParseInt(string(r[sequenceAt:]), 16, 64)
	return int(high<<12 | low), sequence
}

const receiptBytes, sequenceAt = 36, 24

// series returns first and the receipts that differ from it only by having the
// next sequence numbers, n in all. It returns nil if first is not a receipt's length.
func series(first string, n int) []string {
	if len(first) != receiptBytes {
		return nil
	}
	all, text := make([]string, n), bytes.Repeat([]byte(first), n)
	number, _ := strconv.ParseUint(first[sequenceAt:], 16, 48) // if it is no number, the series will not start with first
	for i := range all {
		receipt := text[i*receiptBytes:][:receiptBytes]
		var sequence [8]byte
		binary.BigEndian.PutUint64(sequence[:], number+uint64(i))
		hex.Encode(receipt[sequenceAt:], sequence[2:])
		all[i] = rueidis.BinaryString(receipt)
	}
	return all
}

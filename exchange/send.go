package exchange

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/rueidis"
)

// Send stores the messages in order: all of them, or on a refusal none. They
// can be received as soon as it returns.
//
// After an error marked [sluice.Unavailable] they may or may not be stored, so
// sending them again may repeat them.
func (q *Queue) Send(ctx context.Context, messages ...Message) error {
	if len(messages) == 0 {
		_, err := q.Config(ctx) // only to report a missing queue
		return err
	}
	p, err := seal(messages, 1)
	if err := cmp.Or(q.invalid, err); err != nil {
		return err
	}
	if len(messages) < smallCount && p.size < smallBytes && p.delays == "" {
		c := &call{kind: sending, args: p.values}
		if err := q.broker.small.do(ctx, q, c); err != nil || !c.alone {
			return err
		}
	}
	return q.send(ctx, p)
}

func (q *Queue) send(ctx context.Context, p parcel) error {
	_, err := q.broker.store(ctx, p, []leg{{q.name, 0, len(p.values)}}, q.keys)
	return err
}

// sendTogether stores several calls' values. If they do not all fit, it tells
// each call to try alone.
func (q *Queue) sendTogether(ctx context.Context, calls []*call) error {
	err := q.send(ctx, parcel{values: allArgs(calls)})
	if !errors.Is(err, ErrFull) || len(calls) == 1 {
		return err
	}
	for _, c := range calls {
		c.alone = true
	}
	return nil
}

// store writes every leg or none. The keys are those of each leg's queue; see
// send.lua for what a publish adds to them, and for its last arguments.
func (b *Broker) store(ctx context.Context, p parcel, legs []leg, keys []string, last ...string) (status, error) {
	first := 2 + 2*len(legs) // in ARGV, which counts from 1
	args := append(make([]string, 0, first+len(p.values)+len(last)), p.delays)
	for _, leg := range legs {
		args = append(args, strconv.Itoa(first+leg.from), strconv.Itoa(first+leg.to-1))
	}
	status, r, err := b.run(ctx, sendScript, keys, append(append(args, p.values...), last...))
	switch status {
	case statusNoQueue:
		err = noQueue(legs[r.number(0)-1].queue)
	case statusFull:
		leg := legs[r.number(0)-1]
		err = refuse(ErrFull, "queue %q has no room under its MaxLength for %d more message(s)", leg.queue, leg.to-leg.from)
	}
	return status, err
}

// parcel is messages as send.lua takes them. It shares no memory with the
// caller, since a cancelled call may still be written to Redis.
type parcel struct {
	values []string
	delays string
	size   int
}

// seal encodes messages that will each be stored the given number of times,
// unless that is past a limit.
func seal(messages []Message, times int) (p parcel, err error) {
	if len(messages) > MaxPerCall {
		return p, refuse(ErrInvalid, "%d messages are more than the limit of %d in one call", len(messages), MaxPerCall)
	}
	if copies := len(messages) * times; copies > maxCopies {
		return p, refuse(ErrInvalid, "%d copies are more than the limit of %d in one call", copies, maxCopies)
	}
	var size int64
	for i := range messages {
		m := &messages[i]
		if m.size() > MaxMessageBytes {
			return p, refuse(ErrInvalid, "a message has %d bytes, and the limit is %d", m.size(), MaxMessageBytes)
		}
		if err := checkRange("Message.Delay", m.Delay, 0, MaxDuration); err != nil {
			return p, err
		}
		size += int64(m.size())
	}
	if total := size * int64(times); total > maxSendBytes {
		return p, refuse(ErrInvalid, "the messages and their copies have %d bytes, and the limit is %d in one call", total, maxSendBytes)
	}

	const framing = 8
	p = parcel{make([]string, len(messages)), delays(messages), int(size)}
	buf := make([]byte, 0, p.size+framing*len(messages))
	for i := range messages {
		start := len(buf)
		buf = appendEnvelope(buf, &messages[i])
		p.values[i] = rueidis.BinaryString(buf[start:])
	}
	return p, nil
}

func delays(messages []Message) string {
	if !slices.ContainsFunc(messages, func(m Message) bool { return m.Delay > 0 }) {
		return ""
	}
	each := make([]string, len(messages))
	for i, m := range messages {
		each[i] = milliseconds(m.Delay)
	}
	return strings.Join(each, " ")
}

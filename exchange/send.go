package exchange

import (
	"context"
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
	if q.invalid != nil || len(messages) == 0 {
		return q.invalid
	}
	_, err := q.broker.store(ctx, plan[Message]{messages, []leg{{q.name, 0, len(messages)}}}, q.keys)
	return err
}

// store carries out a plan atomically. The keys are those of each leg's queue;
// see send.lua for what a publish adds to them, and for its last arguments.
func (b *Broker) store(ctx context.Context, p plan[Message], keys []string, last ...string) (status, error) {
	size, err := checkPlan(p)
	if err != nil {
		return "", err
	}
	first := 2 + 2*len(p.legs) // in ARGV, which counts from 1
	args := append(make([]string, 0, first+len(p.messages)+len(last)), delays(p.messages))
	for _, leg := range p.legs {
		args = append(args, strconv.Itoa(first+leg.from), strconv.Itoa(first+leg.to-1))
	}
	const framing = 8
	buf := make([]byte, 0, size+framing*len(p.messages)) // never reused: a cancelled call may still read it
	for i := range p.messages {
		start := len(buf)
		buf = appendEnvelope(buf, &p.messages[i])
		args = append(args, rueidis.BinaryString(buf[start:]))
	}

	status, r, err := b.run(ctx, sendScript, keys, append(args, last...))
	switch status {
	case statusNoQueue:
		err = noQueue(p.legs[r.number(0)-1].queue)
	case statusFull:
		leg := p.legs[r.number(0)-1]
		err = refuse(ErrFull, "queue %q has no room under its MaxLength for %d more message(s)", leg.queue, leg.to-leg.from)
	}
	return status, err
}

// checkPlan refuses a plan that is past a limit, and returns the size of its messages.
func checkPlan(p plan[Message]) (size int, err error) {
	if len(p.messages) > MaxBatch {
		return 0, refuse(ErrInvalid, "%d messages are more than the limit of %d in one call", len(p.messages), MaxBatch)
	}
	if copies := p.copies(); copies > maxCopies {
		return 0, refuse(ErrInvalid, "%d copies are more than the limit of %d in one call", copies, maxCopies)
	}
	for i := range p.messages {
		m := &p.messages[i]
		if m.size() > MaxMessageBytes {
			return 0, refuse(ErrInvalid, "a message has %d bytes, and the limit is %d", m.size(), MaxMessageBytes)
		}
		if err := checkRange("Message.Delay", m.Delay, 0, MaxDuration); err != nil {
			return 0, err
		}
		size += m.size()
	}
	// Every message of a plan has the same number of copies.
	if total := int64(size) * int64(p.copies()/len(p.messages)); total > maxSendBytes {
		return 0, refuse(ErrInvalid, "the messages and their copies have %d bytes, and the limit is %d in one call", total, maxSendBytes)
	}
	return size, nil
}

// delays lists the messages' delays for send.lua.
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

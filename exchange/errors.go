package exchange

import (
	"errors"
	"fmt"
)

// The ways in which a call is refused. Test for them with [errors.Is]; the
// error's text names the queue, field or message. A call that could not reach
// Redis returns an error marked [sluice.Unavailable] instead.
var (
	// ErrInvalid means that an argument is malformed or past a limit.
	ErrInvalid = errors.New("invalid argument")
	// ErrNoQueue means that a queue does not exist.
	ErrNoQueue = errors.New("no such queue")
	// ErrNoExchange means that an exchange does not exist.
	ErrNoExchange = errors.New("no such exchange")
	// ErrNoDeadQueue means that a message was rejected in a queue that has no dead queue.
	ErrNoDeadQueue = errors.New("no dead queue")
	// ErrExists means that the name is taken.
	ErrExists = errors.New("already exists")
	// ErrInUse means that a queue is bound to an exchange, or is another's dead queue.
	ErrInUse = errors.New("queue in use")
	// ErrFull means that the messages would take a queue past its maximum length.
	ErrFull = errors.New("queue full")
	// ErrUnroutable means that an exchange has no queue for a message.
	ErrUnroutable = errors.New("no matching queue")
	// ErrStaleReceipt matches a [*StaleError].
	ErrStaleReceipt = errors.New("stale receipt")
)

// refusal is an error of one of the kinds above, in its own words.
type refusal struct {
	kind error
	text string
}

func refuse(kind error, format string, args ...any) error {
	return &refusal{kind, "exchange: " + fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.kind }

func noQueue(name string) error { return refuse(ErrNoQueue, "queue %q does not exist", name) }

// StaleError lists the receipts of a call that name no running delivery: the
// read timeout passed, the delivery was already ended, or there never was one.
// The call took effect for all its other receipts.
type StaleError struct {
	Queue    string
	Receipts []Receipt
}

// Error says how many receipts were stale.
func (e *StaleError) Error() string {
	return fmt.Sprintf("exchange: queue %q: %d stale receipt(s): the delivery is unknown, has ended or has timed out", e.Queue, len(e.Receipts))
}

// Unwrap returns [ErrStaleReceipt].
func (e *StaleError) Unwrap() error { return ErrStaleReceipt }

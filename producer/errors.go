package producer

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/outgoing"
)

var (
	// ErrOutcomeUnknown is wrapped by the error for a message that may have been
	// written, or may yet be. To send it again safely, give it a [Message.ID].
	ErrOutcomeUnknown = errors.New("the outcome is unknown")

	// ErrTooLarge is wrapped by the error for a message that is over its topic's
	// max.message.bytes even when alone and compressed. The error gives both
	// sizes and is marked [sluice.Permanent].
	ErrTooLarge = outgoing.ErrTooLarge

	// ErrClosed is the error for a message that came after Close.
	ErrClosed = errors.New("producer: closed")

	// ErrFenced is wrapped by every error of a [Transactional] once it has lost
	// its id: another producer took it, or a broker timed a transaction out.
	ErrFenced = errors.New("the transactional id is no longer this producer's")
)

// BatchError says which messages of a [Producer.SendBatch] failed.
//
// [errors.Is] looks through all of Errs. To decide what to send again, look at
// them one by one: the batch itself is neither permanent nor unavailable.
type BatchError struct {
	// Errs has an element for each message, which is nil if it was written.
	Errs []error
}

// Error counts the failures and gives the first.
func (e *BatchError) Error() string {
	failed, first := 0, ""
	for i, err := range e.Errs {
		if err != nil {
			if failed++; failed == 1 {
				first = fmt.Sprintf(", first message %d: %v", i, err)
			}
		}
	}
	return fmt.Sprintf("%d of %d messages failed%s", failed, len(e.Errs), first)
}

// Is reports whether any message failed with target.
func (e *BatchError) Is(target error) bool {
	for _, err := range e.Errs {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

func outcomeUnknown(cause error) error {
	return fmt.Errorf("%w: %w", ErrOutcomeUnknown, cause)
}

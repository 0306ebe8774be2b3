package producer

import (
	"errors"
	"fmt"
	"maps"
	"slices"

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

	// ErrClosed is wrapped by the error for a message that came after Close.
	ErrClosed = errors.New("the producer is closed")

	// ErrFenced is wrapped by every error of a [Transactional] once it has lost
	// its id: another producer took it, or a broker timed a transaction out.
	ErrFenced = errors.New("the transactional id is no longer this producer's")
)

// BatchError gives the errors of the messages of a [Producer.SendBatch] that
// failed, by index. The rest were written. To decide what to send again, look at
// them one by one: the batch itself is neither permanent nor unavailable.
//
// It has the shape of a consumer's BatchError but is another type, since its
// indexes are not those of a handler's batch. A batch handler that returns it
// fails as a whole.
type BatchError map[int]error

// Error counts the failures and gives the first.
func (e BatchError) Error() string {
	if len(e) == 0 {
		return "a batch failed, naming no message"
	}
	first := slices.Min(slices.Collect(maps.Keys(e)))
	return fmt.Sprintf("%d of a batch's messages failed, first at index %d: %v", len(e), first, e[first])
}

// Is lets [errors.Is] report whether any message failed with target.
func (e BatchError) Is(target error) bool {
	for _, err := range e {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

func outcomeUnknown(cause error) error {
	return fmt.Errorf("%w: %w", ErrOutcomeUnknown, cause)
}

package exchange

import (
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Limits that keep every call short, since Redis serves nobody else meanwhile.
const (
	// MaxMessageBytes is the most that a message's ID, headers and body may add up to.
	MaxMessageBytes = 4 << 20
	// MaxPerCall is the most messages or receipts in one call.
	MaxPerCall = 10_000
	// MaxDuration is the longest read timeout, extension or delay.
	MaxDuration = 366 * 24 * time.Hour

	maxSendBytes  = 64 << 20 // in one send or publish, counting every copy
	maxCopies     = 100_000  // in one publish
	maxBindings   = 10_000   // of one exchange
	maxNames      = 100_000  // queues, and exchanges, in one namespace
	maxNameBytes  = 255
	maxDeliveries = 1_000_000
	maxReason     = 1024 // bytes kept of why a message is dead
)

// checkName refuses a name that could not be stored or shown as it is.
func checkName(what, name string) error {
	switch {
	case name == "":
		return refuse(ErrInvalid, "%s is empty", what)
	case len(name) > maxNameBytes:
		return refuse(ErrInvalid, "%s has %d bytes, and the limit is %d", what, len(name), maxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return refuse(ErrInvalid, "%s %q holds a control character or is not UTF-8", what, name)
	}
	return nil
}

// checkRange refuses a value that is not within [least, most].
func checkRange[N int | time.Duration](what string, value, least, most N) error {
	if value < least || value > most {
		return refuse(ErrInvalid, "%s is %v, and must be from %v to %v", what, value, least, most)
	}
	return nil
}

// Package header reads and writes Sluice's record headers: the message id, and
// the trail that a routed record carries. docs/formats.md describes them.
package header

import (
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice"
)

// Header names. Every value is text.
const (
	ID = prefix + "id"

	Origin   = prefix + "origin"
	Group    = prefix + "group"
	Attempts = prefix + "attempts"
	FailedAt = prefix + "failed-at"
	Cause    = prefix + "cause"
	Due      = prefix + "due"
	Replayed = prefix + "replayed"
	Letter   = prefix + "letter"

	prefix = "sluice.v1."
)

// MaxCause is the most bytes of an error's text that a record carries.
const MaxCause = 1024

const timeLayout = "2006-01-02T15:04:05.000Z07:00"

// Trail is the history of a routed record. Zero fields are not written.
type Trail struct {
	Origin   sluice.Position
	Group    string
	Attempts int
	FailedAt time.Time
	Cause    string
	Due      time.Time // when a retry may start
	Replayed bool
	Letter   sluice.Position // on a replay topic, the dead letter that this is a copy of
}

// ReadTrail parses the trail in h, and reports whether it names an origin.
// A damaged field reads as zero.
func ReadTrail(h sluice.Headers) (Trail, bool) {
	text := func(key string) string {
		value, _ := h.Get(key)
		return string(value)
	}
	origin, err := sluice.ParsePosition(text(Origin))
	t := Trail{Origin: origin, Group: text(Group), Cause: text(Cause), Replayed: text(Replayed) == "true"}
	if attempts, err := strconv.ParseUint(text(Attempts), 10, 30); err == nil {
		t.Attempts = int(attempts)
	}
	t.Letter, _ = sluice.ParsePosition(text(Letter))
	t.FailedAt, _ = time.Parse(time.RFC3339, text(FailedAt))
	t.Due, _ = time.Parse(time.RFC3339, text(Due))
	return t, err == nil
}

// Write returns a copy of h with t in place of any earlier trail.
func (t Trail) Write(h sluice.Headers) sluice.Headers {
	h = Strip(h)
	add := func(set bool, key, value string) {
		if set {
			h = append(h, sluice.Header{Key: key, Value: []byte(value)})
		}
	}
	add(t.Origin.Topic != "", Origin, t.Origin.String())
	add(t.Group != "", Group, t.Group)
	add(t.Attempts > 0, Attempts, strconv.Itoa(t.Attempts))
	add(!t.FailedAt.IsZero(), FailedAt, t.FailedAt.UTC().Format(timeLayout))
	add(t.Cause != "", Cause, Shorten(t.Cause, MaxCause))
	// Rounded up, so that a retry is never early.
	add(!t.Due.IsZero(), Due, t.Due.Add(time.Millisecond-1).UTC().Format(timeLayout))
	add(t.Replayed, Replayed, "true")
	add(t.Letter.Topic != "", Letter, t.Letter.String())
	return h
}

// Strip returns a copy of h without a trail. The id stays.
func Strip(h sluice.Headers) sluice.Headers {
	kept := make(sluice.Headers, 0, len(h))
	for _, header := range h {
		switch header.Key {
		case Origin, Group, Attempts, FailedAt, Cause, Due, Replayed, Letter:
		default:
			kept = append(kept, header)
		}
	}
	return kept
}

// Shorten returns the start of s as valid UTF-8 of at most limit bytes.
func Shorten(s string, limit int) string {
	return strings.ToValidUTF8(s[:min(len(s), limit)], "?")
}

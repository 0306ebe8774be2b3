package backoff

import (
	"cmp"
	"time"
)

// New makes a Policy from a config's MinBackoff and MaxBackoff. One that is zero
// gets its default, 100 milliseconds or 10 seconds, moved to fit the other.
func New(shortest, longest time.Duration) Policy {
	longest = cmp.Or(longest, max(10*time.Second, shortest))
	return Policy{cmp.Or(shortest, min(100*time.Millisecond, longest)), longest}
}

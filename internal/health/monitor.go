package health

import (
	"context"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/backoff"
)

// Check is a question for a server, and where its answer goes.
type Check struct {
	Ask    func(context.Context) error
	Report func(error)
}

// Monitor makes the checks in turn until ctx ends. It notices the outages that an
// idle or blocked member would not.
func Monitor(ctx context.Context, checks ...Check) {
	const every, timeout = 2 * time.Second, 5 * time.Second
	for backoff.Sleep(ctx, every) == nil {
		for _, check := range checks {
			asking, cancel := context.WithTimeout(ctx, timeout)
			err := check.Ask(asking)
			if cancel(); ctx.Err() != nil {
				return
			}
			check.Report(err)
		}
	}
}

// LogChange logs that something has begun or ceased to fail, if it has.
func LogChange(log *slog.Logger, name string, was, is error) {
	switch {
	case was == nil && is != nil:
		log.Error(name+"_failing", "error", is)
	case was != nil && is == nil:
		log.Info(name + "_recovered")
	}
}

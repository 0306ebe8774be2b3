// Package logs gives the log lines of all packages the same attributes.
package logs

import (
	"log/slog"

	"github.com/sluice/sluice"
)

// At names a record, or a place in a partition.
func At(p sluice.Position) slog.Attr {
	return slog.GroupAttrs("", slog.String("topic", p.Topic), slog.Int("partition", int(p.Partition)), slog.Int64("offset", p.Offset))
}

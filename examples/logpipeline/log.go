package main

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
)

// Log is the value of a record. Other JSON members are ignored.
type Log struct {
	ID      int64  `json:"log_id"`
	Content string `json:"content"`
	// Timestamp stays text, since ISO 8601 allows forms that time.Time refuses.
	Timestamp     string `json:"timestamp,omitempty"`
	Level         string `json:"level,omitempty"`
	SchemaVersion string `json:"schema_version,omitempty"`
}

func (l Log) validate() error {
	switch {
	case l.ID <= 0:
		return errors.New("log_id must be a positive integer")
	case strings.TrimSpace(l.Content) == "":
		return errors.New("content must not be blank")
	}
	return nil
}

func (l Log) key() []byte { return strconv.AppendInt([]byte("log-"), l.ID, 10) }

// dedupID is what makes two logs the same log.
func (l Log) dedupID() string { return strconv.FormatInt(l.ID, 10) }

// process stands for the real work, such as indexing the log. An error from it
// leaves the log unprocessed, to be tried again.
func process(ctx context.Context, logger *slog.Logger, event string, l Log) error {
	logger.LogAttrs(ctx, slog.LevelInfo, event,
		slog.Int64("log_id", l.ID), slog.String("log_level", l.Level), slog.String("content", l.Content))
	return nil
}

// logCodec validates as it decodes. An invalid log thus becomes a dead letter
// before it claims an id, and is never mistaken for a duplicate.
var logCodec = validating{codec.JSON[Log]()}

type validating struct{ codec.Codec[Log] }

func (c validating) Decode(ctx context.Context, r *sluice.Record, l *Log) error {
	if !utf8.Valid(r.Value) { // JSON decoding would replace the bad bytes without a word
		return errors.New("the text is not UTF-8")
	}
	if err := c.Codec.Decode(ctx, r, l); err != nil {
		return err
	}
	return l.validate()
}

package outgoing

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
)

// ErrTooLarge is exported as producer.ErrTooLarge.
var ErrTooLarge = errors.New("the record is too large")

// IsAny reports whether err is one of the targets.
func IsAny(err error, targets ...error) bool {
	return err != nil && slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// IsOversize reports whether a batch was refused for its size.
func IsOversize(err error) bool { return IsAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge) }

// IsInvalid reports whether a batch was refused for what one of its records
// holds, such as no key on a compacted topic or a time that is out of range.
func IsInvalid(err error) bool { return IsAny(err, kerr.InvalidRecord, kerr.InvalidTimestamp) }

// IsGone reports whether the topic was deleted, and perhaps created again. A
// client that has said so may never write to that name again.
func IsGone(err error) bool { return IsAny(err, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition) }

type blameKey struct{}

// Blame lets a partitioner, which can return no error, say why r will fail.
func Blame(r *kgo.Record, cause error) {
	r.Context = context.WithValue(context.Background(), blameKey{}, cause)
}

// Explain turns franz-go's error for r into one for users, marked permanent if
// the record is at fault. For a size, use [Limit.TooLarge].
func Explain(r *Record, err error) error {
	permanent := IsInvalid(err)
	if r.Context != nil {
		if cause, ok := r.Context.Value(blameKey{}).(error); ok {
			err, permanent = cause, true
		}
	}
	err = fmt.Errorf("producer: topic %q: %w", r.Topic, err)
	if permanent {
		return sluice.Permanent(err)
	}
	return err
}

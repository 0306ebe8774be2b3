// Package letter is what the writers of dead letters agree on: the names of a
// group's topics, and what a routed copy of a record looks like.
package letter

import (
	"crypto/sha256"
	"fmt"
	"regexp"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/header"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/producer"
)

// CheckTopic refuses a name that a dead-letter topic cannot have. The error
// begins with field, the place where the user gave the name.
func CheckTopic(field, topic string) error {
	const longest = 200 // leaves room for a group's topics within Kafka's 249
	if err := kafka.CheckTopicName(topic); err != nil {
		return fmt.Errorf("%s: %w", field, err)
	}
	if len(topic) > longest {
		return fmt.Errorf("%s is longer than %d characters", field, longest)
	}
	return nil
}

var notInTopics = regexp.MustCompile(`[^a-zA-Z0-9._-]`)

// GroupTopic names one of a group's topics. A group whose name does not fit in a
// topic's is known by its start and its hash.
func GroupTopic(deadLetters, group, suffix string) string {
	if len(deadLetters)+len(group) > 239 || notInTopics.MatchString(group) {
		legal, sum := notInTopics.ReplaceAllString(group, "-"), sha256.Sum256([]byte(group))
		group = fmt.Sprintf("%.20s-%x", legal, sum[:8])
	}
	return deadLetters + "." + group + "." + suffix
}

// ReplayTopic names the topic on which a group's dead letters come back.
func ReplayTopic(deadLetters, group string) string { return GroupTopic(deadLetters, group, "replay") }

// CauseSizes are the lengths to which a cause is cut, one after another, while
// its record is too large.
var CauseSizes = [...]int{header.MaxCause, 100, 0}

// Forward is a copy of a record with a new trail. It gets a new timestamp too,
// or the topic's retention would count from the old one, which goes in the trail.
func Forward(topic string, r sluice.Record, trail header.Trail) producer.Message[[]byte] {
	trail.Time = r.Time
	return producer.Message[[]byte]{Topic: topic, Key: r.Key, Value: r.Value, Tombstone: r.Value == nil, Headers: trail.Write(r.Headers)}
}

package outgoing

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/kafka"
)

const (
	// batchFraming is the most that a batch adds to its records.
	batchFraming = 70
	// defaultLimit is Kafka's default max.message.bytes.
	defaultLimit = 1<<20 + 12
	// largestBatch keeps batches moderate on a topic that takes huge records.
	largestBatch = 8 << 20

	answerLife = time.Second // how long the broker's word on a limit is fresh
	guessLife  = time.Minute // how long a refusal keeps batches small
)

// BatchOption makes a client build batches of at most the given size before
// compression, within the range that franz-go allows.
func BatchOption(bytes int) kgo.Opt {
	const least, most = 512, 1 << 30
	return kgo.ProducerBatchMaxBytesFn(func(topic string) int32 {
		if topic == "" { // franz-go checks this answer against its largest request
			return least
		}
		return int32(min(max(bytes, least), most))
	})
}

// Limit is what is known of the largest batch that a topic takes. It only
// decides which records travel together. Whether a record is too large is left
// to the broker, which measures after compression and is never out of date.
type Limit struct {
	topic     string
	stated    int // max.message.bytes, or 0 if the broker will not say
	ceiling   int // what the client allows
	askedAt   time.Time
	guess     int // below a size that was refused, or 0
	guessedAt time.Time
}

// Lookup returns a topic's limit, or an error if the topic is missing or
// forbidden. If no broker answers, the limit is Kafka's default.
func Lookup(ctx context.Context, client *kgo.Client, topic string) (*Limit, error) {
	err := kafka.RequireTopics(ctx, client, topic)
	if refusal, ok := errors.AsType[*kerr.Error](err); errors.Is(err, kafka.ErrNoTopic) || ok && !refusal.Retriable {
		return nil, fmt.Errorf("producer: %w", err)
	}
	request, _ := client.OptValue(kgo.BrokerMaxWriteBytes).(int32)
	l := &Limit{topic: topic, ceiling: min(largestBatch, int(request)/2)}
	if err == nil {
		l.ask(ctx, client)
	}
	return l, nil
}

// Batch is the size that a batch should stay within.
func (l *Limit) Batch() int {
	size := defaultLimit
	if l.stated > 0 {
		size = l.stated
	}
	if l.guess > 0 {
		size = min(size, l.guess)
	}
	return min(size, l.ceiling)
}

// Room is how many [Record.WireBytes] fit in a batch.
func (l *Limit) Room() int { return l.Batch() - batchFraming }

// Refresh notices a raised limit. Call it for a record that does not fit.
func (l *Limit) Refresh(ctx context.Context, client *kgo.Client) {
	if time.Since(l.guessedAt) > guessLife {
		l.guess = 0
	}
	if time.Since(l.askedAt) > answerLife {
		l.ask(ctx, client)
	}
}

// Shrink lowers the limit after a batch of at most wireBytes was refused for its size.
func (l *Limit) Shrink(ctx context.Context, client *kgo.Client, wireBytes int) {
	refused := min(l.Batch(), wireBytes+batchFraming)
	if l.ask(ctx, client); l.Batch() >= refused {
		l.guess, l.guessedAt = 1<<max(bits.Len(uint(refused-1))-1, 0), time.Now()
	}
}

// TooLarge is the error for a record that was refused for its size when alone.
func (l *Limit) TooLarge(ctx context.Context, client *kgo.Client, r *Record, cause error) error {
	if l.stated >= r.Bytes() {
		l.ask(ctx, client) // it may just have been lowered
	}
	limit := "could not be read, which needs the DescribeConfigs permission"
	if l.stated > 0 {
		limit = "is " + strconv.Itoa(l.stated)
	}
	return sluice.Permanent(fmt.Errorf("producer: topic %q: %w: it has %d bytes and max.message.bytes %s: %w",
		l.topic, ErrTooLarge, r.Bytes(), limit, cause))
}

func (l *Limit) ask(ctx context.Context, client *kgo.Client) {
	const setting = "max.message.bytes"
	ctx, cancel := context.WithTimeout(ctx, kafka.StartTimeout)
	defer cancel()
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: l.topic, ConfigNames: []string{setting}},
	}
	resp, err := req.RequestWith(ctx, client)
	l.askedAt = time.Now()
	if err != nil {
		return // the last answer stands, and a refusal will correct it
	}
	was := l.stated
	l.stated = 0
	for _, resource := range resp.Resources {
		for _, config := range resource.Configs {
			if config.Name == setting && config.Value != nil {
				l.stated, _ = strconv.Atoi(*config.Value)
			}
		}
	}
	if l.stated != was {
		l.guess = 0
	}
}

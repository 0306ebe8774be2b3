package exchange

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/producer"
)

// Topics is an exchange whose queues are Kafka topics. It needs no Redis: its
// bindings are fixed when it is made. It is safe for concurrent use.
type Topics[T any] struct {
	producer *producer.Transactional[T]
	routes   routes
}

// TopicsConfig configures a [Topics]. Both fields are required.
type TopicsConfig struct {
	// Type is the routing rule.
	Type Type
	// Topics are the bound topics. A repeat counts once.
	Topics []string
}

// NewTopics binds the topics to an exchange that writes through p, which the
// caller owns.
func NewTopics[T any](p *producer.Transactional[T], cfg TopicsConfig) (*Topics[T], error) {
	if p == nil {
		return nil, refuse(ErrInvalid, "the transactional producer is nil")
	}
	if err := cfg.Type.check("TopicsConfig.Type"); err != nil {
		return nil, err
	}
	if len(cfg.Topics) == 0 {
		return nil, refuse(ErrInvalid, "TopicsConfig.Topics is empty")
	}
	for _, topic := range cfg.Topics {
		if err := kafka.CheckTopicName(topic); err != nil {
			return nil, refuse(ErrInvalid, "TopicsConfig.Topics: %v", err)
		}
	}
	return &Topics[T]{p, newRoutes(cfg.Type, cfg.Topics)}, nil
}

// Publish routes the messages as [Exchange.Publish] does, and writes every copy
// in one transaction. It returns the number of copies. The messages must name no Topic.
//
// Under [ByID], a message's ID only chooses its topic and is not written: a
// consumer that deduplicates would take all records with one ID for the same.
//
// After an error no copy is committed, unless it wraps [producer.ErrOutcomeUnknown].
func (t *Topics[T]) Publish(ctx context.Context, messages ...producer.Message[T]) (copies int, err error) {
	if len(messages) == 0 {
		return 0, nil
	}
	p, err := route(t.routes, messages, func(m producer.Message[T]) string { return m.ID })
	if err != nil {
		return 0, err
	}
	batch := make([]producer.Message[T], 0, p.copies())
	for _, leg := range p.legs {
		for _, m := range p.messages[leg.from:leg.to] {
			if m.Topic != "" {
				return 0, refuse(ErrInvalid, "Message.Topic is %q, but the exchange chooses the topic", m.Topic)
			}
			if m.Topic = leg.queue; t.routes.kind == ByID {
				m.ID = ""
			}
			batch = append(batch, m)
		}
	}
	if _, err := t.producer.SendBatch(ctx, batch); err != nil {
		return 0, fmt.Errorf("exchange: publishing to topics: %w", err)
	}
	return len(batch), nil
}

package transform

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/group"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/letter"
	"github.com/sluice/sluice/internal/outgoing"
	"github.com/sluice/sluice/producer"
)

// build checks the config, and makes the Transformer that it describes.
func (c Config[In, Out]) build(connection sluice.Config) (*Transformer, error) {
	if err := kafka.Validate(connection); err != nil {
		return nil, err
	}
	s := c.settings()
	if err := c.check(s); err != nil {
		return nil, fmt.Errorf("transform: %w", err)
	}
	onSend := c.Output.OnSend
	if onSend != nil && s.Concurrency == 1 {
		onSend = serial(onSend)
	}
	l := &ledger{
		id: cmp.Or(c.TransactionalID, c.Group+"-"+rand.Text()), named: c.TransactionalID != "",
		output: c.Output.Topic, deadLetters: c.DeadLetters, partitioner: c.Output.Partitioner,
		letters: outgoing.Encoder[letter.Body]{Codec: letter.Codec{}, OnSend: onSend},
		limit:   s.Limits.Inputs, most: s.Limits.Inputs,
	}
	if l.partitioner == nil {
		l.partitioner = producer.Java()
	}
	encoder := outgoing.Encoder[Out]{Topic: c.Output.Topic, Codec: c.Output.Codec, OnSend: onSend}
	call, err := newCall(c, encoder, l)
	if err != nil {
		return nil, fmt.Errorf("transform: %w", err)
	}
	fs := engine.Functions[In]{Codec: c.Codec, Transform: call.transform}
	if keyOf := c.OrderKey; keyOf != nil {
		fs.OrderKey = func(m *engine.Message[In]) string { return keyOf((*consumer.Message[In])(m)) }
	}
	e, err := engine.New(connection, s, fs, l)
	if err != nil {
		return nil, fmt.Errorf("transform: %w", err)
	}
	l.log = e.Log
	return &Transformer{e, l, c.Group, e.Socket()}, nil
}

func (c Config[In, Out]) settings() engine.Settings {
	s := engine.Settings{
		Group: c.Group, Topics: c.Topics, Pattern: c.Pattern, Start: group.Start(c.Start), Filter: c.Filter,
		Order: flow.Order(c.Order), Concurrency: cmp.Or(c.Concurrency, 1), FixedConcurrency: c.FixedConcurrency, Rate: c.Rate,
		Timeout: c.Timeout, MaxAttempts: c.MaxAttempts, MinBackoff: c.MinBackoff, MaxBackoff: c.MaxBackoff, Skip: c.Skip,
		BufferBytes: c.BufferBytes, DrainTimeout: c.DrainTimeout, Options: c.Options,
		Limits: &flow.Limits{Inputs: cmp.Or(c.Limits.Inputs, 50_000), Bytes: cmp.Or(c.Limits.Bytes, 32<<20), Time: cmp.Or(c.Limits.Time, 5*time.Second)},
	}
	if c.DeadLetters != "" {
		s.Routes = engine.Routes{DeadLetters: c.DeadLetters, Replay: letter.ReplayTopic(c.DeadLetters, c.Group)}
	}
	return s
}

// check covers the fields that only a transformer has.
func (c Config[In, Out]) check(s engine.Settings) error {
	if err := cmp.Or(
		engine.Refuse(c.Handler == nil, "Handler is nil"),
		engine.Refuse(c.Output.Codec == nil, "Output.Codec is nil"),
		engine.Refuse(c.Limits.Inputs < 0, "Limits.Inputs is negative"),
		engine.Refuse(c.Limits.Bytes < 0, "Limits.Bytes is negative"),
		engine.Refuse(c.Limits.Time < 0, "Limits.Time is negative"),
		engine.Refuse(c.DeadLetters != "" && c.DeadLetters == c.Output.Topic, "DeadLetters is the same as Output.Topic"),
	); err != nil {
		return err
	}
	for _, topic := range []string{c.Output.Topic, c.DeadLetters} {
		if topic != "" && s.Subscription().IsSource(topic) {
			return fmt.Errorf("Config.Topics has %q, or Pattern matches it, but it is also written to and would loop", topic)
		}
	}
	if err := kafka.CheckTopicName(c.Output.Topic); err != nil && c.Output.Topic != "" {
		return fmt.Errorf("Config.Output.Topic: %w", err)
	}
	if c.DeadLetters == "" {
		return nil
	}
	return letter.CheckTopic("Config.DeadLetters", c.DeadLetters)
}

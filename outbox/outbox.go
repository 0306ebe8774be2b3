package outbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/internal/database"
	"github.com/sluice/sluice/internal/kafka"
	"github.com/sluice/sluice/internal/outgoing"
	"github.com/sluice/sluice/producer"
)

// Message is the producer's message. One that has no ID is given a random one,
// and one that has no Time is given that of [Outbox.Add].
type Message[T any] = producer.Message[T]

// Config configures an [Outbox]. Codec is required.
type Config[T any] struct {
	// Topic receives the messages that name none.
	Topic string

	// Codec encodes the messages' values.
	Codec codec.Codec[T]

	// Table is the outbox's table, as "name" or, on PostgreSQL, "schema.name". It is used exactly
	// as it is written. Outboxes of different types may share one table. The default is
	// sluice_outbox.
	Table string

	// MaxBytes should be the topics' max.message.bytes. Add refuses a message that is larger
	// before compression, since Kafka might refuse it later, when the caller can no longer be
	// told. The default is Kafka's, which is about 1 MiB.
	MaxBytes int

	// OnAdd, if set, sees each record after it is encoded, with the caller's context.
	// It may add headers with [sluice.Headers.With], and must not keep r. The
	// function that it returns, if not nil, is called with what Add returns.
	OnAdd func(ctx context.Context, r *sluice.Record) func(error)
}

// Outbox stores messages of type T in transactions of type Tx. It never talks to
// Kafka, and is safe for concurrent use.
type Outbox[T, Tx any] struct {
	db       database.DB[Tx]
	encoder  outgoing.Encoder[T]
	maxBytes int

	insertOne, insertMany string // SQLite has no insertMany
}

// New checks the config, and that the database has the outbox's tables.
func New[T, Tx any](db DB[Tx], cfg Config[T]) (*Outbox[T, Tx], error) {
	pool, t, err := open(db, cfg.Table)
	if err := cmp.Or(err, cfg.validate()); err != nil {
		return nil, prefixed(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), kafka.StartTimeout)
	defer cancel()
	if err := t.check(ctx, pool); err != nil {
		return nil, prefixed(err)
	}
	const kafkasDefault = 1<<20 + 12
	o := &Outbox[T, Tx]{
		db:        pool,
		encoder:   outgoing.Encoder[T]{Topic: cfg.Topic, Codec: cfg.Codec},
		maxBytes:  cmp.Or(cfg.MaxBytes, kafkasDefault),
		insertOne: t.expand("INSERT INTO {main} (topic, record) VALUES ($1, $2)"),
	}
	if t.postgres {
		o.insertOne = t.expand("INSERT INTO {staged} (topic, record) VALUES ($1, $2)")
		o.insertMany = t.expand("INSERT INTO {staged} (topic, record) SELECT * FROM unnest($1::text[], $2::bytea[])")
	}
	if cfg.OnAdd != nil {
		o.encoder.OnSend = func(ctx context.Context, r *sluice.Record) func(sluice.Position, error) {
			if done := cfg.OnAdd(ctx, r); done != nil {
				return func(_ sluice.Position, err error) { done(err) }
			}
			return nil
		}
	}
	return o, nil
}

func (c Config[T]) validate() error {
	switch err := kafka.CheckTopicName(c.Topic); {
	case c.Codec == nil:
		return errors.New("Config.Codec is nil")
	case c.MaxBytes < 0:
		return errors.New("Config.MaxBytes is negative")
	case err != nil && c.Topic != "":
		return fmt.Errorf("Config.Topic: %w", err)
	}
	return nil
}

// loneRecords spares the usual Add, of one message, half of its garbage.
var loneRecords = sync.Pool{New: func() any { return new([1]outgoing.Record) }}

// Add stores the messages in tx. They are published once it has committed.
//
// If one of them cannot be encoded or is too large, none is stored and tx can go
// on. That error is marked [sluice.Permanent], unless the codec was unavailable,
// and for a size it wraps [producer.ErrTooLarge]. After an error from the
// database, roll tx back.
func (o *Outbox[T, Tx]) Add(ctx context.Context, tx Tx, messages ...Message[T]) (err error) {
	var records []outgoing.Record
	if len(messages) == 1 {
		one := loneRecords.Get().(*[1]outgoing.Record)
		defer func() {
			one[0].Reset()
			loneRecords.Put(one)
		}()
		records = one[:]
	} else {
		records = make([]outgoing.Record, len(messages))
	}
	defer func() {
		for i := range records {
			records[i].Observe(slog.Default(), err)
		}
	}()
	now := time.Now()
	for i, m := range messages {
		if err := o.encode(ctx, m, now, &records[i]); err != nil {
			return fmt.Errorf("outbox: message %d: %w", i, err)
		}
	}
	if err := o.insert(ctx, o.db.Within(tx), records); err != nil {
		err = fmt.Errorf("outbox: storing messages: %w", err)
		if database.Classify(err) == database.Lost {
			return sluice.Unavailable(err)
		}
		return err
	}
	return nil
}

func (o *Outbox[T, Tx]) encode(ctx context.Context, m Message[T], now time.Time, r *outgoing.Record) error {
	if m.ID == "" {
		m.ID = rand.Text()
	}
	if m.Time.IsZero() {
		m.Time = now
	}
	if err := o.encoder.Encode(ctx, (*outgoing.Message[T])(&m), r); err != nil {
		return err
	}
	if !r.Fits(o.maxBytes) {
		return sluice.Permanent(fmt.Errorf("topic %q: %w: it has %d bytes, and with Kafka's framing is over Config.MaxBytes, which is %d",
			r.Topic, producer.ErrTooLarge, r.Bytes(), o.maxBytes))
	}
	return nil
}

func (o *Outbox[T, Tx]) insert(ctx context.Context, tx database.Querier, records []outgoing.Record) error {
	const statementBytes = 16 << 20 // PostgreSQL takes no argument over 1 GiB
	for len(records) > 0 {
		n, err := 1, error(nil)
		if len(records) == 1 || o.insertMany == "" {
			_, err = tx.Exec(ctx, o.insertOne, records[0].Topic, records[0].Marshal())
		} else {
			var topics []string
			var stored [][]byte
			for bytes := 0; len(stored) < len(records) && bytes < statementBytes; {
				r := &records[len(stored)]
				topics, stored, bytes = append(topics, r.Topic), append(stored, r.Marshal()), bytes+r.WireBytes()
			}
			n = len(stored)
			_, err = tx.Exec(ctx, o.insertMany, topics, stored)
		}
		if err != nil {
			return err
		}
		records = records[n:]
	}
	return nil
}

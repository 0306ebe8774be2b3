package exchange

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func (suite) QueuesAreCreatedListedPurgedAndDeleted(t *testing.T, f *fixture) {
	q, err := f.CreateQueue(f.ctx, QueueConfig{Name: "b"})
	require.NoError(t, err)
	f.queue(QueueConfig{Name: "a"})
	requireRefusal(t, errorOf(f.CreateQueue(f.ctx, QueueConfig{Name: "b"})), ErrExists, `"b"`)
	names, err := f.twin(f.client).Queues(f.ctx)
	require.NoError(t, err)
	require.Equal(t, []string{"a", "b"}, names)

	f.send(q, "held")
	held := f.receiveOne(q)
	require.NoError(t, q.Send(f.ctx, Message{}, Message{Delay: time.Hour}))
	require.Equal(t, Stats{Ready: 1, InFlight: 1, Delayed: 1}, f.stats(q))
	purged, err := q.Purge(f.ctx)
	require.NoError(t, err)
	require.Equal(t, 3, purged)
	require.Zero(t, f.stats(q))
	require.ErrorIs(t, q.Delete(f.ctx, held.Receipt), ErrStaleReceipt)
	config, err := q.Config(f.ctx)
	require.NoError(t, err)
	require.Equal(t, QueueConfig{Name: "b", ReadTimeout: 30 * time.Second, MaxBatch: 10}, config)

	f.send(q, "left")
	require.NoError(t, f.DeleteQueue(f.ctx, "b"))
	for _, err := range []error{
		q.Send(f.ctx, Message{}), errorOf(q.Receive(f.ctx, ReceiveOptions{})), q.Delete(f.ctx, held.Receipt),
		q.Extend(f.ctx, time.Hour, held.Receipt), q.Release(f.ctx, 0, held.Receipt), q.Reject(f.ctx, "", held.Receipt),
		errorOf(q.Stats(f.ctx)), errorOf(q.Config(f.ctx)), errorOf(q.Purge(f.ctx)), errorOf(q.Redrive(f.ctx)), f.DeleteQueue(f.ctx, "b"),
	} {
		requireRefusal(t, err, ErrNoQueue, `"b"`)
	}
	left, err := f.client.Do(f.ctx, f.client.B().Exists().Key(q.keys...).Build()).AsInt64()
	require.NoError(t, err)
	require.Zero(t, left, "keys of the deleted queue")
}

func (suite) DeclaringIsIdempotentAndNamesADifference(t *testing.T, f *fixture) {
	config := QueueConfig{Name: "work", ReadTimeout: time.Minute + time.Microsecond}
	var wg sync.WaitGroup
	for range 5 {
		wg.Go(func() {
			q, err := f.DeclareQueue(f.ctx, config)
			if assert.NoError(t, err) {
				assert.NoError(t, q.Send(f.ctx, Message{}))
			}
		})
	}
	wg.Wait()
	require.Equal(t, 5, f.stats(f.Queue("work")).Ready)
	config.MaxBatch = 3
	requireRefusal(t, errorOf(f.DeclareQueue(f.ctx, config)), ErrExists, `MaxBatch is 3, but queue "work" already exists with 10`)
}

func (suite) BadSettingsAreRefusedByName(t *testing.T, f *fixture) {
	for text, config := range map[string]QueueConfig{
		"Name is empty":                   {},
		"Name has 256 bytes":              {Name: strings.Repeat("x", 256)},
		`Name "a\nb"`:                     {Name: "a\nb"},
		`Name "\xff"`:                     {Name: "\xff"},
		"ReadTimeout is -1s":              {Name: "q", ReadTimeout: -time.Second},
		"MaxBatch is 10001":               {Name: "q", MaxBatch: MaxPerCall + 1},
		"MaxLength is -1":                 {Name: "q", MaxLength: -1},
		"MaxDeliveries needs a DeadQueue": {Name: "q", MaxDeliveries: 3},
		`DeadQueue "q" is the queue`:      {Name: "q", DeadQueue: "q"},
	} {
		requireRefusal(t, errorOf(f.CreateQueue(f.ctx, config)), ErrInvalid, "QueueConfig."+text)
	}
	requireRefusal(t, errorOf(f.DeclareQueue(f.ctx, QueueConfig{Name: "q", DeadQueue: "gone"})), ErrNoQueue, `DeadQueue "gone"`)
	names, err := f.Queues(f.ctx)
	require.NoError(t, err)
	require.Empty(t, names)
}

func (suite) OddNamesGiveAClearErrorOrCorrectKeys(t *testing.T, f *fixture) {
	requireRefusal(t, errorOf(New(f.client, Config{Namespace: "{}"})), ErrInvalid, "Config.Namespace")
	requireRefusal(t, f.Queue("").Send(f.ctx, Message{}), ErrInvalid, "empty")
	requireRefusal(t, errorOf(f.Exchange("").Publish(f.ctx, Message{})), ErrInvalid, "empty")

	names := []string{"{}", "{a}", "{b}c", "}{", "a", "a:b", "queue:a", "a b", "*", "%s'\"]]", "größe"}
	for _, name := range names {
		f.queue(QueueConfig{Name: name})
	}
	x, err := f.CreateExchange(f.ctx, ExchangeConfig{Name: "{x}", Type: ByID, Queues: names})
	require.NoError(t, err)
	require.NoError(t, errorOf(x.Publish(f.ctx, messages(names...)...)))
	for _, name := range names {
		require.Equal(t, []string{name}, bodies(f.receive(f.Queue(name))))
	}
}

func (suite) NamespacesAreSeparate(t *testing.T, f *fixture) {
	other := newFixture(t, f.client)
	q := other.queue(QueueConfig{})
	f.send(f.queue(QueueConfig{}), "mine")
	require.Empty(t, other.receive(q))
}

func (suite) MessagesComeBackAsTheyWereSent(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{})
	sent := []Message{
		{},
		{Body: []byte{}},
		{ID: "D\n\x00", Body: []byte("\xff\x00\r\n"), Headers: sluice.Headers{{Key: "a"}, {Key: "a", Value: []byte{}}, {Value: []byte("v")}}},
	}
	require.NoError(t, q.Send(f.ctx, sent...))
	require.Equal(t, sent, each(f.receive(q), func(d Delivery) Message { return Message{ID: d.ID, Body: d.Body, Headers: d.Headers} }))
}

func (suite) AFullQueueRefusesTheWholeSendAndTrimsNothing(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{MaxLength: 3})
	f.send(q, "a", "b")
	held := f.receiveOne(q)
	requireRefusal(t, q.Send(f.ctx, messages("c", "d")...), ErrFull, `"work"`)
	require.NoError(t, q.Delete(f.ctx, held.Receipt))
	f.send(q, "e", "f")
	require.Equal(t, []string{"b", "e", "f"}, bodies(f.receive(q)))
}

func (suite) CallsPastALimitAreRefusedWhole(t *testing.T, f *fixture) {
	q := f.queue(QueueConfig{})
	largest := Message{Body: make([]byte, MaxMessageBytes)}
	tooLarge := Message{ID: "x", Body: largest.Body}
	many := make([]Message, 17)
	for i := range many {
		many[i] = largest
	}
	for text, err := range map[string]error{
		"4194305 bytes":        q.Send(f.ctx, Message{}, tooLarge),
		"71303168 bytes":       q.Send(f.ctx, many...),
		"10001 messages":       q.Send(f.ctx, make([]Message, MaxPerCall+1)...),
		"Message.Delay is -1s": q.Send(f.ctx, Message{}, Message{Delay: -time.Second}),
		"10001 receipts":       q.Delete(f.ctx, make([]Receipt, MaxPerCall+1)...),
		"extension is 0s":      q.Extend(f.ctx, 0, "r"),
		"delay is -1s":         q.Release(f.ctx, -time.Second, "r"),
		"Max is -1":            errorOf(q.Receive(f.ctx, ReceiveOptions{Max: -1})),
		"Wait is -1ns":         errorOf(q.Receive(f.ctx, ReceiveOptions{Wait: -1})),
	} {
		requireRefusal(t, err, ErrInvalid, text)
	}
	require.Zero(t, f.stats(q))
}

func (suite) AQueueInUseIsNotDeleted(t *testing.T, f *fixture) {
	f.withDead(QueueConfig{})
	x := f.exchange(Fanout, "work")
	requireRefusal(t, f.DeleteQueue(f.ctx, "dead"), ErrInUse, "queue work")
	requireRefusal(t, f.DeleteQueue(f.ctx, "work"), ErrInUse, "exchange events")
	require.NoError(t, x.Unbind(f.ctx, "work"))
	require.NoError(t, f.DeleteQueue(f.ctx, "work"))
	require.NoError(t, f.DeleteQueue(f.ctx, "dead"))
}

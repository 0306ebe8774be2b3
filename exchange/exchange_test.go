package exchange

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (f *fixture) queues(names ...string) (all []*Queue) {
	for _, name := range names {
		all = append(all, f.queue(QueueConfig{Name: name, MaxLength: 3}))
	}
	return all
}

func (f *fixture) exchanges() []ExchangeConfig {
	all, err := f.Exchanges(f.ctx)
	require.NoError(f.t, err)
	return all
}

func (suite) AFanoutKeepsACopyInAQueueWithNoReceiver(t *testing.T, f *fixture) {
	q := f.queues("busy", "idle", "unbound")
	copies, err := f.exchange(Fanout, "busy", "idle", "busy").Publish(f.ctx, messages("a", "b")...)
	require.NoError(t, err)
	require.Equal(t, 4, copies)
	got := f.receive(q[0])
	require.Equal(t, []string{"a", "b"}, bodies(got))
	require.NoError(t, q[0].Delete(f.ctx, receipts(got)...))
	f.pass(24*time.Hour, q...)
	require.Equal(t, []string{"a#1", "b#1"}, counted(f.receive(q[1])))
	require.Empty(t, f.receive(q[2]))
}

func (suite) AnIDExchangeRoutesByIDAndKeepsOrderAndDelays(t *testing.T, f *fixture) {
	q := f.queues("a", "b")
	copies, err := f.exchange(ByID, "a", "b").Publish(f.ctx,
		Message{ID: "b", Body: []byte("1"), Delay: time.Hour}, Message{ID: "a", Body: []byte("2")},
		Message{ID: "b", Body: []byte("3")}, Message{ID: "a", Body: []byte("4")})
	require.NoError(t, err)
	require.Equal(t, 4, copies)
	require.Equal(t, []string{"2", "4"}, bodies(f.receive(q[0])))
	require.Equal(t, Stats{Ready: 1, Delayed: 1}, f.stats(q[1]))
	f.pass(time.Hour, q[1])
	require.Equal(t, []string{"1", "3"}, bodies(f.receive(q[1])))
}

func (suite) APublishIsAllOrNothing(t *testing.T, f *fixture) {
	q := f.queues("a", "b", "unbound")
	x := f.exchange(ByID, "a", "b")
	requireRefusal(t, errorOf(x.Publish(f.ctx, messages("a", "unbound")...)), ErrUnroutable, `message 1, whose ID is "unbound"`)
	requireRefusal(t, errorOf(x.Publish(f.ctx, messages("a", "b", "b", "b", "b")...)), ErrFull, `"b"`)
	require.NoError(t, x.Unbind(f.ctx, "a", "b"))
	requireRefusal(t, errorOf(x.Publish(f.ctx, messages("a")...)), ErrUnroutable, "nothing is bound")
	for _, q := range q {
		require.Zero(t, f.stats(q))
	}
}

func (suite) APublishFollowsWhatAnotherProcessChanged(t *testing.T, f *fixture) {
	q := f.queues("a", "b")
	x, other := f.exchange(ByID, "a"), f.twin(f.client)
	require.NoError(t, errorOf(x.Publish(f.ctx, messages("a")...)))
	require.NoError(t, other.Exchange("events").Bind(f.ctx, "b"))
	require.NoError(t, errorOf(x.Publish(f.ctx, messages("b")...)))
	require.NoError(t, other.Exchange("events").Unbind(f.ctx, "b"))
	require.ErrorIs(t, errorOf(x.Publish(f.ctx, messages("b")...)), ErrUnroutable)

	require.NoError(t, other.DeleteExchange(f.ctx, "events"))
	for _, err := range []error{
		errorOf(x.Publish(f.ctx, messages("a")...)), errorOf(x.Publish(f.ctx)), x.Bind(f.ctx, "a"), x.Unbind(f.ctx, "a"), f.DeleteExchange(f.ctx, "events"),
	} {
		requireRefusal(t, err, ErrNoExchange, `"events"`)
	}
	f.exchange(Fanout, "b")
	require.NoError(t, errorOf(x.Publish(f.ctx, messages("a")...)))
	require.Equal(t, []string{"a"}, bodies(f.receive(q[0])))
	require.Equal(t, []string{"b", "a"}, bodies(f.receive(q[1])))
	require.NoError(t, f.DeleteQueue(f.ctx, "a"), "the deleted exchange no longer uses it")
}

func (suite) SubscribersMayDeclareOneExchangeAtOnce(t *testing.T, f *fixture) {
	var wg sync.WaitGroup
	for _, q := range f.queues(numbers(8)...) {
		wg.Go(func() {
			assert.NoError(t, errorOf(f.DeclareExchange(f.ctx, ExchangeConfig{Name: "events", Type: Fanout, Queues: []string{q.Name()}})))
		})
	}
	wg.Wait()
	require.ElementsMatch(t, numbers(8), f.exchanges()[0].Queues)
	requireRefusal(t, errorOf(f.DeclareExchange(f.ctx, ExchangeConfig{Name: "events", Type: ByID})), ErrExists, "with FANOUT")
}

func (suite) ABadExchangeIsRefusedAndChangesNothing(t *testing.T, f *fixture) {
	f.queues("b", "a", "c")
	x := f.exchange(Fanout, "b", "a")
	create := func(d ExchangeConfig) error { return errorOf(f.CreateExchange(f.ctx, d)) }
	requireRefusal(t, create(ExchangeConfig{Name: "events", Type: Fanout}), ErrExists, `"events"`)
	requireRefusal(t, create(ExchangeConfig{Type: Fanout}), ErrInvalid, "ExchangeConfig.Name")
	requireRefusal(t, create(ExchangeConfig{Name: "x", Type: "fanout"}), ErrInvalid, "ExchangeConfig.Type")
	requireRefusal(t, create(ExchangeConfig{Name: "x", Type: ByID, Queues: []string{"c", "gone"}}), ErrNoQueue, `"gone"`)
	requireRefusal(t, x.Bind(f.ctx, "c", "gone"), ErrNoQueue, `"gone"`)
	requireRefusal(t, x.Bind(f.ctx, "c\na"), ErrInvalid, "control character")
	requireRefusal(t, x.Bind(f.ctx, numbers(maxBindings)...), ErrInvalid, "10002 queues")
	require.Equal(t, []ExchangeConfig{{"events", Fanout, []string{"b", "a"}}}, f.exchanges())
	require.NoError(t, f.DeleteQueue(f.ctx, "c"))
}

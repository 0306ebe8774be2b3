package producer_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/testkit"
	"github.com/sluice/sluice/producer"
	"github.com/sluice/sluice/sluicetest"
)

// slowHook is a franz-go hook that holds up the first record until a client closes.
type slowHook struct {
	records         atomic.Int32
	entered, closed chan struct{}
}

func (h *slowHook) OnProduceRecordBuffered(*kgo.Record) {
	if h.records.Add(1) == 1 {
		close(h.entered)
		<-h.closed
	}
}

func (h *slowHook) OnClientClosed(*kgo.Client) {
	if h.records.Load() > 0 {
		h.closed <- struct{}{}
	}
}

func TestWhatWaitsBehindASlowHookIsFailedByCloseWithoutCallingIt(t *testing.T) {
	t.Parallel()
	const messages = 2000
	hook := &slowHook{entered: make(chan struct{}), closed: make(chan struct{}, 10)}
	p, _ := raw(t, sluicetest.NewInProcess(t), kgo.WithHooks(hook))
	done, errs := outcomes(messages)
	for range messages {
		p.SendAsync(t.Context(), text("queued"), done)
	}
	testkit.Receive(t, hook.entered)

	require.ErrorIs(t, p.Close(ended()), producer.ErrOutcomeUnknown)
	unsent := 0
	for range messages {
		if err := testkit.Receive(t, errs); !errors.Is(err, producer.ErrOutcomeUnknown) {
			require.ErrorIs(t, err, producer.ErrClosed)
			unsent++
		}
	}
	require.Equal(t, messages-1, unsent)
	require.EqualValues(t, 1, hook.records.Load())
}

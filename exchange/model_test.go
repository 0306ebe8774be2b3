package exchange

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// naiveQueue is the specification: a slice of messages, oldest first, and a clock in hours.
type naiveQueue struct {
	config   QueueConfig
	now      int
	messages []*naiveMessage
	dead     []string
}

type naiveMessage struct {
	body      string
	count     int
	visibleAt int
	receipt   Receipt // of the delivery that has not been ended
}

func (n *naiveQueue) spent(m *naiveMessage) bool {
	return n.config.MaxDeliveries > 0 && m.count >= n.config.MaxDeliveries
}

func (n *naiveQueue) remove(m *naiveMessage, bury bool) {
	n.messages = slices.DeleteFunc(n.messages, func(other *naiveMessage) bool { return other == m })
	if bury {
		n.dead = append(n.dead, m.body)
	}
}

func (n *naiveQueue) receive(most int) (got []*naiveMessage) {
	for _, m := range slices.Clone(n.messages) {
		switch {
		case m.visibleAt > n.now:
		case n.spent(m):
			n.remove(m, true)
		case len(got) < min(most, n.config.MaxBatch):
			m.count, m.visibleAt = m.count+1, n.now+int(n.config.ReadTimeout/time.Hour)
			got = append(got, m)
		}
	}
	return got
}

func (n *naiveQueue) stats() (s Stats) {
	for _, m := range n.messages {
		switch {
		case m.visibleAt <= n.now:
			s.Ready++
		case m.receipt != "":
			s.InFlight++
		default:
			s.Delayed++
		}
	}
	return s
}

func (suite) AQueueAgreesWithANaiveModel(t *testing.T, outer *fixture) {
	rapid.Check(t, func(t *rapid.T) {
		f := openFixture(outer.ctx, t, outer.client, slog.New(slog.DiscardHandler))
		defer f.wipe()
		hours := func(n int) time.Duration { return time.Duration(n) * time.Hour }
		draw := func(label string, least, most int) int { return rapid.IntRange(least, most).Draw(t, label) }
		model := naiveQueue{config: QueueConfig{
			ReadTimeout: hours(draw("timeout", 1, 2)), MaxBatch: draw("batch", 1, 4),
			MaxLength: 6 * draw("length", 0, 1), MaxDeliveries: draw("limit", 0, 3),
		}}
		dead := f.queue(QueueConfig{Name: "dead", MaxBatch: MaxPerCall})
		if model.config.MaxDeliveries > 0 {
			model.config.DeadQueue = "dead"
		}
		q := f.queue(model.config)

		sent, issued := 0, []Receipt{"never issued"}
		var batches [][]Receipt
		// settle applies a call to some recent receipts or a recent batch, and its effect to the model.
		settle := func(call func(...Receipt) error, effect func(*naiveMessage)) {
			chosen := rapid.SliceOfNDistinct(rapid.SampledFrom(issued[max(0, len(issued)-5):]), 1, 3, rapid.ID).Draw(t, "receipts")
			if len(batches) > 0 && rapid.Bool().Draw(t, "whole") {
				chosen = rapid.SampledFrom(batches[max(0, len(batches)-2):]).Draw(t, "batch")
			}
			var stale []Receipt
			for _, r := range chosen {
				if i := slices.IndexFunc(model.messages, func(m *naiveMessage) bool { return m.receipt == r && m.visibleAt > model.now }); i >= 0 {
					effect(model.messages[i])
				} else {
					stale = append(stale, r)
				}
			}
			if err := call(chosen...); stale == nil {
				require.NoError(t, err)
			} else {
				require.Equal(t, &StaleError{"work", stale}, err)
			}
		}
		receive := func(t *rapid.T) {
			most := draw("max", 1, 5)
			got, err := q.Receive(f.ctx, ReceiveOptions{Max: most})
			require.NoError(t, err)
			want := model.receive(most)
			require.Len(t, got, len(want))
			for i, m := range want {
				require.Equal(t, fmt.Sprintf("%s#%d", m.body, m.count), counted(got)[i])
				m.receipt, issued = got[i].Receipt, append(issued, got[i].Receipt)
			}
			if len(got) > 0 {
				batches = append(batches, receipts(got))
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"":              func(t *rapid.T) { require.Equal(t, model.stats(), f.stats(q)) },
			"receive":       receive,
			"receive again": receive,
			"send": func(t *rapid.T) {
				var batch []Message
				after := slices.Clone(model.messages)
				for range draw("count", 1, 4) {
					sent++
					delay := max(0, draw("delay", -2, 2))
					batch = append(batch, Message{Body: []byte(strconv.Itoa(sent)), Delay: hours(delay)})
					after = append(after, &naiveMessage{body: strconv.Itoa(sent), visibleAt: model.now + delay})
				}
				if err := q.Send(f.ctx, batch...); model.config.MaxLength > 0 && len(after) > model.config.MaxLength {
					require.ErrorIs(t, err, ErrFull)
				} else {
					require.NoError(t, err)
					model.messages = after
				}
			},
			"an hour passes": func(*rapid.T) {
				model.now++
				f.pass(time.Hour, q)
			},
			"delete": func(*rapid.T) {
				settle(func(r ...Receipt) error { return q.Delete(f.ctx, r...) }, func(m *naiveMessage) { model.remove(m, false) })
			},
			"extend": func(*rapid.T) {
				by := draw("by", 1, 3)
				settle(func(r ...Receipt) error { return q.Extend(f.ctx, hours(by), r...) }, func(m *naiveMessage) { m.visibleAt = model.now + by })
			},
			"release": func(*rapid.T) {
				delay := draw("delay", 0, 2)
				settle(func(r ...Receipt) error { return q.Release(f.ctx, hours(delay), r...) }, func(m *naiveMessage) {
					if m.receipt, m.visibleAt = "", model.now+delay; model.spent(m) {
						model.remove(m, true)
					}
				})
			},
			"reject": func(t *rapid.T) {
				if model.config.DeadQueue == "" {
					t.Skip()
				}
				settle(func(r ...Receipt) error { return q.Reject(f.ctx, "bad", r...) }, func(m *naiveMessage) { model.remove(m, true) })
			},
		})
		require.ElementsMatch(t, model.dead, bodies(f.receive(dead)))
	})
}

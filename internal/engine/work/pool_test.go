package work

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/records"
	"github.com/sluice/sluice/internal/track"
)

func TestOnlyRunsThatAreNotInUseGiveUpTheirMemory(t *testing.T) {
	p := New(flow.Config{Concurrency: 2}, slog.New(slog.DiscardHandler))
	busy, free := &Run{worker: new(worker)}, new(Run)
	busy.Slots, free.Slots = make([]flow.Slot, 100), make([]flow.Slot, 0, 100)
	p.crew.runs, p.crew.free = []*Run{busy, free}, []*Run{free}
	p.Shed()
	assert.Len(t, busy.Slots, 100)
	assert.Zero(t, cap(free.Slots))
}

// sleeper takes a second for each call.
type sleeper struct{ handled *atomic.Int64 }

func (sleeper) Decode(*Run)                    {}
func (sleeper) Claim([]*Run, func(error)) bool { return true }
func (sleeper) Settle([]News) bool             { return true }
func (sleeper) Finish()                        {}

func (s sleeper) Handle(r *Run) {
	for i := 0; i < len(r.Slots) && r.Start(1); i++ {
		time.Sleep(time.Second)
		r.Slots[i].Outcome = flow.Handled
		s.handled.Add(1)
	}
}

func TestGoroutinesThatStayIdleEndAndStartAgainWhenNeeded(t *testing.T) {
	for _, store := range []bool{false, true} {
		t.Run(fmt.Sprint("store ", store), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const burst = 50
				var handled atomic.Int64
				batch := &flow.Batching{Size: 1, Bytes: 1 << 10}
				p := New(flow.Config{Order: flow.Unordered, Concurrency: burst, BufferBytes: 1 << 20, Batch: batch, Dedup: store}, slog.New(slog.DiscardHandler))
				p.Open(t.Context(), t.Context(), func() Executor { return sleeper{&handled} })
				p.Do(func(f *flow.Flow, now time.Time) {
					f.Gate.Prove(now.Add(time.Hour))
					f.Buffer.Assign([]flow.Assignment{{Commit: track.Commit{Point: track.Unknown}, Start: -1}})
				})
				// work has n records handled at once, sheds, and returns how many goroutines the pool has then.
				work := func(n int64) int {
					from := handled.Load()
					var arrived []*kgo.Record
					for i := range n {
						arrived = append(arrived, &kgo.Record{Offset: from + i})
					}
					p.Do(func(f *flow.Flow, now time.Time) {
						f.Admit(f.Buffer.Partitions()[0], &flow.Arrival{Chunk: records.Copy(arrived), Fetched: track.Range{From: from, To: from + n}}, now)
					})
					time.Sleep(1500 * time.Millisecond)
					assert.Equal(t, from+n, handled.Load())
					p.Shed()
					synctest.Wait()
					goroutines := len(p.crew.idle)
					if store {
						goroutines += p.crew.hands.started
					}
					return goroutines
				}
				for range 2 {
					assert.GreaterOrEqual(t, work(burst), burst)
					assert.GreaterOrEqual(t, work(burst), burst, "those in use stay")
					assert.LessOrEqual(t, work(2), 6, "a trickle keeps no more than it needs")
				}
				p.Close()()
			})
		})
	}
}

package consumer

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/backoff"
)

// trimEvery is how long the pools may keep memory from a time of more traffic.
const trimEvery = 5 * time.Second

// reuse is the pools that give the client a fetch's memory again, once its records
// have been copied into chunks.
type reuse struct {
	records recordPool
	buffers inflatePool
}

// trimUntil empties the pools now and then, and when ctx ends.
func (r *reuse) trimUntil(ctx context.Context) {
	for ctx.Err() == nil {
		_ = backoff.Sleep(ctx, trimEvery) // the loop asks ctx
		r.trim()
	}
}

func (r *reuse) trim() {
	r.records.trim()
	r.buffers.trim()
}

// watchesRecords reports whether one of the user's hooks is shown fetched records.
// It may keep them, or be shown them late, so they cannot be recycled.
func watchesRecords(client *kgo.Client) bool {
	return slices.ContainsFunc(client.OptValue(kgo.WithHooks).([]kgo.Hook), func(hook kgo.Hook) bool {
		switch hook.(type) {
		case kgo.HookFetchRecordBuffered, kgo.HookFetchRecordUnbuffered:
			return true
		}
		return false
	})
}

// recycle gives records back to the pools.
func recycle(records []*kgo.Record) {
	// Recycle makes an atomic write, which would wait each time for the record to leave
	// the cache of the core that parsed it. These writes claim all the records at once.
	for _, r := range records {
		r.Key, r.Headers, r.Partition = r.Key[:0], r.Headers[:0], 0
	}
	for _, r := range records {
		r.Recycle()
	}
}

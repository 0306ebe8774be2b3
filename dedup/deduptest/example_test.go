package deduptest_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/dedup/deduptest"
)

// The test of a store is one call. This file is the whole of it for the in-memory store.
func TestMemory(t *testing.T) {
	deduptest.Run(t, func(t *testing.T, ttl, lease time.Duration) dedup.Store {
		store, err := dedup.NewMemory(dedup.MemoryConfig{TTL: ttl, Lease: lease})
		if err != nil {
			t.Fatal(err)
		}
		return store
	})
}

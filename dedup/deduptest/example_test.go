package deduptest_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/dedup/deduptest"
)

func TestMemory(t *testing.T) { deduptest.Run(t, openMemory) }

func openMemory(t *testing.T, ttl, lease time.Duration) dedup.Store {
	store, err := dedup.NewMemory(dedup.MemoryConfig{TTL: ttl, Lease: lease})
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// Run needs a *testing.T, so it is called from a test function like this one.
func ExampleRun() {
	_ = func(t *testing.T) {
		deduptest.Run(t, openMemory)
	}
}

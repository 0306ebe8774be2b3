package deduptest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/dedup/deduptest"
)

func ExampleCheck() {
	err := deduptest.Check(context.Background(), func(ttl, lease time.Duration) (dedup.Store, error) {
		return dedup.NewMemory(dedup.MemoryConfig{TTL: ttl, Lease: lease})
	})
	fmt.Println("broken rules:", err)
	// Output: broken rules: <nil>
}

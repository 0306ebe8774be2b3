package registry

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// sizes is a cache whose values are their own sizes.
func sizes(limit int) *cache[int, int] { return newCache[int](limit, func(v int) int { return v }) }

// fetched gets a key, and reports whether that took a fetch.
func fetched(c *cache[int, int], key, value int, err error) (did bool) {
	_, _ = c.get(context.Background(), key, func() (int, error) {
		did = true
		return value, err
	})
	return did
}

func TestCacheKeepsWhatIsInUse(t *testing.T) {
	c := sizes(3)
	require.True(t, fetched(c, 0, 1, nil))
	for key := 1; key < 100; key++ {
		require.False(t, fetched(c, 0, 1, nil))
		require.True(t, fetched(c, key, 1, nil))
		require.LessOrEqual(t, len(*c.entries.Load()), 3)
	}
}

func TestCacheIsBoundedInBytes(t *testing.T) {
	c := sizes(1000)
	for key := range 10 {
		fetched(c, key, maxCacheBytes/4, nil)
	}
	require.Len(t, *c.entries.Load(), 4)
	require.Equal(t, maxCacheBytes, c.bytes)
}

func TestRefusalsAreRememberedBrieflyAndWithinTheBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, no := sizes(10), errors.New("no")
		for key := range 1000 {
			require.True(t, fetched(c, key, 0, no))
		}
		require.Len(t, c.loads, 10)
		require.False(t, fetched(c, 0, 0, no))
		time.Sleep(refusalTTL)
		require.True(t, fetched(c, 0, 1, nil))
		require.Empty(t, c.loads)
	})
}

func TestWaiterTakesOverFromACallerThatLeaves(t *testing.T) {
	for name, leave := range map[string]func(context.Context) (int, error){
		"cancelled": func(ctx context.Context) (int, error) { return 0, ctx.Err() },
		"panicked":  func(context.Context) (int, error) { panic("boom") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := sizes(10)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				go func() {
					defer func() { _ = recover() }()
					_, _ = c.get(ctx, 0, func() (int, error) {
						<-ctx.Done()
						return leave(ctx)
					})
				}()
				synctest.Wait()
				seven := func() (int, error) { return 7, nil }

				impatient, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, err := c.get(impatient, 0, seven)
				assert.True(t, sluice.IsUnavailable(err))

				v, err := c.get(t.Context(), 0, seven)
				require.NoError(t, err)
				require.Equal(t, 7, v)
			})
		})
	}
}

package registry

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
)

const (
	maxCacheBytes = 64 << 20
	// refusalTTL is how long a "no" from the registry is repeated without asking again.
	refusalTTL = time.Second
)

// cache holds what was loaded from the registry, within a count and a size.
// A hit reads an immutable map and takes no lock. Adding copies the map, which
// is cheap beside the request that came before it.
type cache[K comparable, V any] struct {
	limit   int
	size    func(V) int
	entries atomic.Pointer[map[K]*entry[V]]

	mu    sync.Mutex
	queue []K // the keys of entries, next to be evicted first
	bytes int // the sum of the entries' sizes
	// loads are running, or were refused. Refusals are kept apart from the
	// entries, so that garbage evicts no schema.
	loads map[K]*load[V]
}

type entry[V any] struct {
	value V
	used  atomic.Bool // since eviction last passed it
}

// load is one call to the registry. Its fields are set under cache.mu before done closes.
type load[V any] struct {
	done      chan struct{}
	value     V
	err       error
	abandoned bool      // its caller left, so the result is no use to others
	expires   time.Time // of a refusal
}

func newCache[K comparable, V any](limit int, size func(V) int) *cache[K, V] {
	c := &cache[K, V]{limit: limit, size: size, loads: map[K]*load[V]{}}
	c.entries.Store(&map[K]*entry[V]{})
	return c
}

// get returns the value for key, and calls fetch if there is none. Concurrent
// callers share one call. If its caller gives up, one of the others takes over.
func (c *cache[K, V]) get(ctx context.Context, key K, fetch func() (V, error)) (V, error) {
	for {
		if e := (*c.entries.Load())[key]; e != nil {
			if !e.used.Load() { // a store on every hit would bounce the cache line between cores
				e.used.Store(true)
			}
			return e.value, nil
		}
		l, mine := c.join(key)
		if l == nil {
			continue
		}
		if mine {
			c.run(ctx, key, l, fetch)
			return l.value, l.err
		}
		select {
		case <-l.done:
			if !l.abandoned {
				return l.value, l.err
			}
		case <-ctx.Done():
			return *new(V), sluice.Unavailable(ctx.Err())
		}
	}
}

// join returns the load for key, and whether the caller must run it. The load
// is nil if the key has been cached meanwhile.
func (c *cache[K, V]) join(key K) (l *load[V], mine bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if (*c.entries.Load())[key] != nil {
		return nil, false
	}
	now := time.Now()
	expired := func(_ K, l *load[V]) bool { return !l.expires.IsZero() && !now.Before(l.expires) }
	if l := c.loads[key]; l != nil && !expired(key, l) {
		return l, false
	}
	maps.DeleteFunc(c.loads, expired)
	l = &load[V]{done: make(chan struct{})}
	c.loads[key] = l
	return l, true
}

func (c *cache[K, V]) run(ctx context.Context, key K, l *load[V], fetch func() (V, error)) {
	var value V
	var err error
	abandoned := true // stays so if fetch panics
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		defer close(l.done)
		l.value, l.err, l.abandoned = value, err, abandoned
		delete(c.loads, key)
		switch {
		case abandoned:
		case err == nil:
			c.add(key, value)
		case !sluice.IsUnavailable(err) && len(c.loads) < c.limit:
			l.expires = time.Now().Add(refusalTTL)
			c.loads[key] = l
		}
	}()
	value, err = fetch()
	abandoned = err != nil && ctx.Err() != nil
}

// add makes room by evicting the oldest entries, and gives those in use a second chance.
func (c *cache[K, V]) add(key K, value V) {
	entries := maps.Clone(*c.entries.Load())
	c.bytes += c.size(value)
	for chances := len(entries); len(entries) > 0 && (len(entries) >= c.limit || c.bytes > maxCacheBytes); chances-- {
		oldest := c.queue[0]
		c.queue = c.queue[1:]
		if e := entries[oldest]; e.used.Swap(false) && chances > 0 {
			c.queue = append(c.queue, oldest)
		} else {
			c.bytes -= c.size(e.value)
			delete(entries, oldest)
		}
	}
	entries[key] = &entry[V]{value: value}
	c.queue = append(c.queue, key)
	c.entries.Store(&entries)
}

package exchangehttp

import (
	"strings"
	"sync"

	"github.com/sluice/sluice/exchange"
)

// namespace is a broker that keeps its handles between requests. An exchange's
// handle remembers the bindings, which a new one spends a round trip to read.
type namespace struct {
	*exchange.Broker
	queues    handles[exchange.Queue]
	exchanges handles[exchange.Exchange]
}

func (n *namespace) queue(name string) *exchange.Queue { return n.queues.get(name, n.Queue) }

func (n *namespace) exchange(name string) *exchange.Exchange {
	return n.exchanges.get(name, n.Exchange)
}

// Clients choose the names, so what is kept for them is bounded.
const (
	mostHandles = 1024
	longestName = 255
)

type handles[H any] struct {
	mu     sync.Mutex
	byName map[string]*H
}

func (h *handles[H]) get(name string, open func(string) *H) *H {
	if len(name) > longestName {
		return open(name)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if handle := h.byName[name]; handle != nil {
		return handle
	}
	if h.byName == nil || len(h.byName) == mostHandles {
		h.byName = map[string]*H{}
	}
	name = strings.Clone(name) // it may be part of a long query
	h.byName[name] = open(name)
	return h.byName[name]
}

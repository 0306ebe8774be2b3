package exchange

import (
	"cmp"
	"slices"
)

// Type is an exchange's routing rule.
type Type string

const (
	// Fanout copies every message to every bound queue.
	Fanout Type = "FANOUT"
	// ByID sends each message to the bound queue whose name is the message's ID.
	ByID Type = "ID"
)

func (t Type) check(what string) error {
	if t != Fanout && t != ByID {
		return refuse(ErrInvalid, "%s is %.40q, and must be %s or %s", what, t, Fanout, ByID)
	}
	return nil
}

// plan says where messages go. Each leg keeps the order in which they were given.
type plan[M any] struct {
	messages []M
	legs     []leg
}

// leg sends messages[from:to] of its plan to a queue or topic.
type leg struct {
	queue    string
	from, to int
}

func (p plan[M]) copies() (n int) {
	for _, leg := range p.legs {
		n += leg.to - leg.from
	}
	return n
}

// routes are the routing rules, for Redis queues and Kafka topics alike.
type routes struct {
	kind   Type
	bound  []string // in the order they were bound, without repeats
	member map[string]bool
}

func newRoutes(kind Type, bound []string) routes {
	r := routes{kind, make([]string, 0, len(bound)), make(map[string]bool, len(bound))}
	for _, name := range bound {
		if !r.member[name] {
			r.member[name], r.bound = true, append(r.bound, name)
		}
	}
	return r
}

// route plans one or more messages, or returns [ErrUnroutable].
func route[M any](r routes, messages []M, id func(M) string) (plan[M], error) {
	p := plan[M]{messages: messages}
	if len(r.bound) == 0 {
		return p, refuse(ErrUnroutable, "no matching queue: nothing is bound to the exchange")
	}
	if r.kind == Fanout {
		for _, name := range r.bound {
			p.legs = append(p.legs, leg{name, 0, len(messages)})
		}
		return p, nil
	}
	for i, m := range messages {
		if !r.member[id(m)] {
			return p, refuse(ErrUnroutable, "no matching queue for message %d, whose ID is %.255q", i, id(m))
		}
	}
	p.messages = slices.Clone(messages)
	slices.SortStableFunc(p.messages, func(a, b M) int { return cmp.Compare(id(a), id(b)) })
	for i, m := range p.messages {
		if i == 0 || id(m) != id(p.messages[i-1]) {
			p.legs = append(p.legs, leg{id(m), i, i})
		}
		p.legs[len(p.legs)-1].to++
	}
	return p, nil
}

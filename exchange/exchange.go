package exchange

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

// ExchangeConfig defines an exchange.
type ExchangeConfig struct { //nolint:revive // Config is the broker's, and this pairs with QueueConfig
	// Name is up to 255 bytes of UTF-8 without control characters. It is required.
	Name string
	// Type is the routing rule. It is required, and does not change.
	Type Type
	// Queues are the bound queues, which must exist. A repeat counts once.
	Queues []string
}

// Exchange is a handle on an exchange.
type Exchange struct {
	broker *Broker
	name   string
	// known is the exchange as it was last read. Redis refuses a publish or a
	// change that rests on an old revision, so it is never acted on when stale.
	known atomic.Pointer[revision]
}

// revision is an exchange between two changes. The zero value is no exchange.
type revision struct {
	id string
	routes
}

// Exchange returns a handle on the named exchange without calling Redis. If
// there is no such exchange, its methods return [ErrNoExchange].
func (b *Broker) Exchange(name string) *Exchange { return &Exchange{broker: b, name: name} }

// CreateExchange creates an exchange, or returns [ErrExists].
func (b *Broker) CreateExchange(ctx context.Context, cfg ExchangeConfig) (*Exchange, error) {
	return b.define(ctx, cfg, func(Type) error { return refuse(ErrExists, "exchange %q already exists", cfg.Name) })
}

// DeclareExchange creates an exchange unless it exists, and binds the queues to
// it beside any that are bound already. So each subscriber may declare it with
// just its own queue. If it exists with another type, it returns [ErrExists].
func (b *Broker) DeclareExchange(ctx context.Context, cfg ExchangeConfig) (*Exchange, error) {
	return b.define(ctx, cfg, func(have Type) error {
		if have != cfg.Type {
			return refuse(ErrExists, "ExchangeConfig.Type is %s, but exchange %q already exists with %s", cfg.Type, cfg.Name, have)
		}
		return nil
	})
}

// define creates an exchange, or adds to one whose type ifExists accepts.
func (b *Broker) define(ctx context.Context, cfg ExchangeConfig, ifExists func(Type) error) (*Exchange, error) {
	if err := cmp.Or(checkName("ExchangeConfig.Name", cfg.Name), cfg.Type.check("ExchangeConfig.Type")); err != nil {
		return nil, err
	}
	x := b.Exchange(cfg.Name)
	err := x.change(ctx, func(old routes, absent error) (routes, error) {
		if absent != nil {
			return newRoutes(cfg.Type, cfg.Queues), nil
		}
		return newRoutes(cfg.Type, slices.Concat(old.bound, cfg.Queues)), ifExists(old.kind)
	})
	if err != nil {
		return nil, err
	}
	return x, nil
}

// Exchanges lists the namespace's exchanges in the order of their names.
func (b *Broker) Exchanges(ctx context.Context) ([]ExchangeConfig, error) {
	r, err := b.read(ctx, []string{b.key("exchanges")}, "HGETALL")
	if err != nil {
		return nil, err
	}
	all := make([]ExchangeConfig, 0, len(r.list(0))/2)
	for pair := range slices.Chunk(r.list(0), 2) {
		routes := parseRoutes(pair.text(1))
		all = append(all, ExchangeConfig{pair.text(0), routes.kind, routes.bound})
	}
	slices.SortFunc(all, func(a, b ExchangeConfig) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

// DeleteExchange deletes an exchange. Its queues and their messages stay.
func (b *Broker) DeleteExchange(ctx context.Context, name string) error {
	return b.Exchange(name).change(ctx, func(_ routes, absent error) (routes, error) { return routes{}, absent })
}

// Name is the exchange's name.
func (x *Exchange) Name() string { return x.name }

// Bind routes later messages to the queues too. A bound queue is left as it is.
func (x *Exchange) Bind(ctx context.Context, queues ...string) error {
	return x.change(ctx, func(old routes, absent error) (routes, error) {
		return newRoutes(old.kind, slices.Concat(old.bound, queues)), absent
	})
}

// Unbind stops routing to the queues. A queue that is not bound is passed over.
func (x *Exchange) Unbind(ctx context.Context, queues ...string) error {
	return x.change(ctx, func(old routes, absent error) (routes, error) {
		return newRoutes(old.kind, old.without(newRoutes(old.kind, queues))), absent
	})
}

// Publish routes the messages, and stores every copy or none. It returns the
// number of copies. If a message has nowhere to go it returns [ErrUnroutable],
// and if any of the queues is full, [ErrFull].
//
// After an error marked [sluice.Unavailable] the copies may or may not be
// stored, so publishing again may repeat them.
func (x *Exchange) Publish(ctx context.Context, messages ...Message) (copies int, err error) {
	if len(messages) == 0 {
		_, err := x.load(ctx)
		return 0, err
	}
	if known := x.known.Load(); known != nil {
		copies, status, err := x.publish(ctx, known, messages)
		refusedHere := errors.Is(err, ErrUnroutable) || errors.Is(err, ErrInvalid) // perhaps by old bindings
		if status != statusChanged && !refusedHere {
			return copies, err
		}
	}
	for {
		current, err := x.load(ctx)
		if err != nil {
			return 0, err
		}
		if copies, status, err := x.publish(ctx, current, messages); status != statusChanged {
			return copies, err
		}
	}
}

func (x *Exchange) publish(ctx context.Context, rev *revision, messages []Message) (int, status, error) {
	p, err := route(rev.routes, messages, func(m Message) string { return m.ID })
	if err != nil {
		return 0, "", err
	}
	sealed, err := seal(p.messages, p.copies()/len(messages))
	if err != nil {
		return 0, "", err
	}
	var keys []string
	for _, leg := range p.legs {
		keys = append(keys, x.broker.queueKeys(leg.queue)...)
	}
	status, err := x.broker.store(ctx, sealed, p.legs, append(keys, x.broker.key("revisions")), x.name, rev.id)
	if status != statusOK {
		return 0, status, err
	}
	return p.copies(), status, nil
}

// load reads the exchange. With [ErrNoExchange] it returns the zero revision.
func (x *Exchange) load(ctx context.Context) (*revision, error) {
	if err := checkName("the exchange's name", x.name); err != nil {
		return nil, err
	}
	r, err := x.broker.read(ctx, []string{x.broker.key("revisions"), x.broker.key("exchanges")}, "HGET", x.name)
	if err != nil {
		return nil, err
	}
	if r.text(0) == "" {
		return new(revision), refuse(ErrNoExchange, "exchange %q does not exist", x.name)
	}
	current := &revision{r.text(0), parseRoutes(r.text(1))}
	x.known.Store(current)
	return current, nil
}

// change replaces the exchange's routes by what edit makes of them, and starts
// over if another change came between. If the exchange does not exist, edit is
// given that error. Routes without a type delete the exchange.
func (x *Exchange) change(ctx context.Context, edit func(old routes, absent error) (routes, error)) error {
	for b := x.broker; ; {
		old, err := x.load(ctx)
		if old == nil {
			return err
		}
		next, err := edit(old.routes, err)
		if err != nil {
			return err
		}
		if len(next.bound) > maxBindings {
			return refuse(ErrInvalid, "exchange %q would have %d queues, and the limit is %d", x.name, len(next.bound), maxBindings)
		}
		bind, unbind := next.without(old.routes), old.without(next)
		if next.kind == old.kind && len(bind)+len(unbind) == 0 {
			return nil
		}
		for _, name := range bind {
			if err := checkName("the name of a queue to bind", name); err != nil {
				return err
			}
		}
		status, r, err := b.run(ctx, defineExchangeScript,
			[]string{b.key("exchanges"), b.key("revisions"), b.key("queues"), b.key("uses")},
			slices.Concat([]string{x.name, old.id, nonce(), next.format(), strconv.Itoa(maxNames), strconv.Itoa(len(bind))}, bind, unbind))
		switch status {
		case statusChanged:
			continue
		case statusNoQueue:
			return noQueue(r.text(0))
		case statusTooMany:
			return refuse(ErrInvalid, "the namespace has %d exchanges, which is the limit", maxNames)
		}
		return err
	}
}

// without lists what is bound in r and not in other.
func (r routes) without(other routes) []string {
	return slices.DeleteFunc(slices.Clone(r.bound), func(name string) bool { return other.member[name] })
}

// format writes routes as they are stored: the type and each queue, a line each.
func (r routes) format() string {
	return strings.Join(append([]string{string(r.kind)}, r.bound...), "\n")
}

func parseRoutes(stored string) routes {
	lines := strings.Split(stored, "\n")
	return newRoutes(Type(lines[0]), lines[1:])
}

package consumer

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/codec"
)

// stage is the part of the engine that knows the messages' type.
type stage interface {
	// orderKey is a record's key under ByKey. An error means that it has none.
	orderKey(ctx context.Context, r record) ([]byte, error)
	// process gives a run's slots their outcomes, as far as it gets.
	process(r *run)
}

type typed[T any] struct {
	*engine
	codec        codec.Codec[T]
	keyOf        func(*Message[T]) string
	keyScratch   scratch // the poller's
	dedup        Dedup[T]
	handler      Handler[T]
	batchHandler BatchHandler[T]
}

func newTyped[T any](e *engine, cfg Config[T]) *typed[T] {
	return &typed[T]{
		engine: e, codec: cfg.Codec, keyOf: cfg.OrderKey, dedup: cfg.Dedup,
		handler: wrap(cfg.Handler, cfg.Middleware, e.timeout), batchHandler: wrap(cfg.Batch.Handler, cfg.Batch.Middleware, e.timeout),
	}
}

// wrap puts a handler inside its middleware, and both inside the timeout if there is one.
func wrap[M any, H ~func(context.Context, M) error](handler H, middleware []func(H) H, timeout time.Duration) H {
	for _, m := range slices.Backward(middleware) {
		handler = m(handler)
	}
	if timeout <= 0 {
		return handler
	}
	return func(ctx context.Context, m M) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return handler(ctx, m)
	}
}

func (t *typed[T]) process(r *run) {
	messages := make([]Message[T], len(r.slots))
	t.decodeRun(r, messages)
	if t.store != nil {
		ids := t.claimsFor(r, messages)
		asked := time.Since(epoch)
		claimed := t.claim(r, ids)
		if r.waited = time.Since(epoch) - asked; !claimed {
			return
		}
	}
	if t.batch != nil {
		t.handleBatch(r, messages)
	} else {
		t.handleEach(r, messages)
	}
}

package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/header"
	"github.com/sluice/sluice/internal/health"
	"github.com/sluice/sluice/internal/kafka"
)

// Liveness answers 200 until Run has returned, and then 503. No outage fails it,
// since a restart would cure none.
func (c *Consumer) Liveness() http.Handler {
	return c.engine.serve(func() []string {
		if c.engine.phase == stopped {
			return []string{"the consumer has stopped"}
		}
		return nil
	})
}

// Readiness answers 200 while the consumer is in its group and nothing keeps it
// from working. Otherwise it answers 503 with the reasons as JSON: a server or a
// dependency that is down, a Router that cannot write, or a blocked lane. The
// reasons hold addresses and handlers' errors, so keep it off the public network.
func (c *Consumer) Readiness() http.Handler { return c.engine.serve(c.engine.problems) }

// serve answers with the problems that a locked function finds.
func (e *engine) serve(find func() []string) http.Handler {
	return health.Handler(func() []string {
		e.mu.Lock()
		defer e.unlock()
		return find()
	})
}

// faults are the last errors of the things that the consumer needs, or nil.
type faults struct{ group, kafka, commit, codec, router, store, storeCall error }

// setFault records the state of one of the faults, and logs when it changes.
func (e *engine) setFault(fault *error, name string, err error) {
	e.mu.Lock()
	defer e.unlock()
	switch {
	case err != nil && *fault == nil:
		e.note(slog.LevelError, name+"_failing", cause(err))
	case err == nil && *fault != nil:
		e.note(slog.LevelInfo, name+"_recovered")
	}
	*fault = err
}

// problems lists the first few reasons not to be ready. Locked.
func (e *engine) problems() (problems []string) {
	if e.phase != running {
		return []string{"the consumer is not running"}
	}
	const most = 20
	add := func(what string, err error) {
		if err != nil && len(problems) < most {
			problems = append(problems, header.Shorten(fmt.Sprintf("%s: %v", what, err), header.MaxCause))
		}
	}
	add("group", e.faults.group)
	add("Kafka", e.faults.kafka)
	add("commits", e.faults.commit)
	add("codec", e.faults.codec)
	add("dedup store", cmp.Or(e.faults.storeCall, e.faults.store))
	add("Router", e.faults.router)
	add("dependency", e.outage.Cause())
	for _, r := range e.routing[:min(len(e.routing), most)] {
		add("routing "+r.position().String(), r.err)
	}
	for _, p := range e.partitions {
		if next := p.tracker.Next().Offset; p.fetchErr != nil && p.end > next {
			add("fetching "+p.at(next).String(), p.fetchErr)
		}
		for _, t := range p.troubles {
			if t.wait == WaitOperator && len(problems) < most {
				add("blocked at "+p.at(t.offset).String(), t.err)
			}
		}
	}
	return problems
}

const (
	monitorEvery   = 2 * time.Second
	monitorTimeout = 5 * time.Second
)

// monitorUntil notices outages that an idle or blocked consumer would not, and
// keeps the lag of partitions that are not being fetched up to date.
func (e *engine) monitorUntil(ctx context.Context) {
	check := func(fault *error, name string, ping func(context.Context) error) {
		attempt, cancel := context.WithTimeout(ctx, monitorTimeout)
		defer cancel()
		if err := ping(attempt); ctx.Err() == nil {
			e.setFault(fault, name, err)
		}
	}
	for backoff.Sleep(ctx, monitorEvery) == nil {
		check(&e.faults.kafka, "kafka", e.readEnds)
		check(&e.faults.store, "dedup_store", e.pingStore)
	}
}

func (e *engine) pingStore(ctx context.Context) error {
	if e.store == nil {
		return nil
	}
	_, err := e.store.Lookup(ctx, dedup.Key{Scope: e.group, ID: "ping"})
	return err
}

func (e *engine) readEnds(ctx context.Context) error {
	parts, topics := e.selectPartitions(func(*partition) bool { return true }), map[string]bool{}
	for _, p := range parts {
		topics[p.topic] = true
	}
	unassigned := slices.DeleteFunc(slices.Clone(e.topics), func(topic string) bool { return topics[topic] })
	if err := kafka.RequireTopics(ctx, e.client, unassigned...); err != nil {
		return err
	}
	if len(parts) == 0 {
		return e.client.Ping(ctx)
	}
	// A broker that is down matters only if it leads one of our partitions.
	ends, err := kadm.NewClient(e.client).ListCommittedOffsets(ctx, slices.Collect(maps.Keys(topics))...)
	e.mu.Lock()
	defer e.unlock()
	var failure error
	for _, p := range parts {
		if end, ok := ends.Lookup(p.topic, p.number); ok && end.Err == nil {
			p.end = end.Offset
		} else {
			failure = fmt.Errorf("reading the end of %s/%d: %w", p.topic, p.number, cmp.Or(end.Err, err, errors.New("no answer")))
		}
	}
	return failure
}

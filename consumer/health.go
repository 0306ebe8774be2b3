package consumer

import (
	"cmp"
	"context"
	"net/http"

	"github.com/sluice/sluice/dedup"
	"github.com/sluice/sluice/internal/health"
	"github.com/sluice/sluice/internal/kafka"
)

// Liveness answers 200 until Run has returned, and then 503. No outage fails it,
// since a restart would cure none.
func (c *Consumer) Liveness() http.Handler {
	return c.engine.serve(func() health.Problems {
		if c.engine.phase == stopped {
			return health.Problems{"the consumer has stopped"}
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
func (e *engine) serve(find func() health.Problems) http.Handler {
	return health.Handler(func() health.Problems {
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
	was := *fault
	*fault = err
	e.unlock()
	health.LogChange(e.logger, name, was, err)
}

// problems lists the first few reasons not to be ready. Locked.
func (e *engine) problems() (problems health.Problems) {
	if e.phase != running {
		return health.Problems{"the consumer is not running"}
	}
	problems.Add("group", e.faults.group)
	problems.Add("Kafka", e.faults.kafka)
	problems.Add("commits", e.faults.commit)
	problems.Add("codec", e.faults.codec)
	problems.Add("dedup store", cmp.Or(e.faults.storeCall, e.faults.store))
	problems.Add("Router", e.faults.router)
	problems.Add("dependency", e.outage.Cause())
	for _, r := range e.routing[:min(len(e.routing), health.MostProblems)] {
		problems.Add("routing "+r.position().String(), r.err)
	}
	for _, p := range e.partitions {
		if next := p.tracker.Next().Offset; p.fetchErr != nil && p.end > next {
			problems.Add("fetching "+p.at(next).String(), p.fetchErr)
		}
		for _, t := range p.troubles {
			if t.wait == WaitOperator && len(problems) < health.MostProblems {
				problems.Add("blocked at "+p.at(t.offset).String(), t.err)
			}
		}
	}
	return problems
}

// monitorUntil watches Kafka and the dedup store.
func (e *engine) monitorUntil(ctx context.Context) {
	health.Monitor(ctx,
		health.Check{Ask: e.readEnds, Report: func(err error) { e.setFault(&e.faults.kafka, "kafka", err) }},
		health.Check{Ask: e.pingStore, Report: func(err error) { e.setFault(&e.faults.store, "dedup_store", err) }})
}

func (e *engine) pingStore(ctx context.Context) error {
	if e.store == nil {
		return nil
	}
	_, err := e.store.Lookup(ctx, dedup.Key{Scope: e.group, ID: "ping"})
	return err
}

// readEnds keeps the lag of partitions that are not being fetched up to date.
func (e *engine) readEnds(ctx context.Context) error {
	parts, held := e.selectPartitions(func(*partition) bool { return true }), map[string][]int32{}
	for _, p := range parts {
		held[p.topic] = append(held[p.topic], p.number)
	}
	ends, err := kafka.ReadEnds(ctx, e.client, e.topics, held)
	e.mu.Lock()
	defer e.unlock()
	for _, p := range parts {
		if end, ok := ends[p.topic][p.number]; ok {
			p.end = end
		}
	}
	return err
}

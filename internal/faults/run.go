//go:build unix

package main

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/faults/history"
)

// run is a plan being carried out.
type run struct {
	plan
	servers  *serverSet
	dir      string
	clock    clock
	observer observer
	group    *kafkaObserver // the observer, unless the workload is queues
	operator *operator      // if the workload is operated
	timeline *log.Logger
	abort    context.CancelCauseFunc

	// The first of each is behind proxies. The first worker is never killed or
	// restarted, so that a leak has the whole run to show. The spare comes and goes.
	workers, producers []*seat
	spare              *seat
	children           sync.WaitGroup

	mu      sync.Mutex
	history history.History
}

// execute carries out a plan and checks its history. It returns the directory of
// the history and the logs, if they were kept.
func execute(ctx context.Context, servers *serverSet, p plan, parent string, keep bool) (_ history.Report, kept string, _ error) {
	r := &run{plan: p, servers: servers, dir: filepath.Join(parent, p.Name), clock: clock(clock(0).now())}
	r.history.Rules, r.history.Added = p.rules(), map[uint8]time.Duration{}
	ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	if err := errors.Join(os.Mkdir(r.dir, 0o700), r.carryOut(ctx), context.Cause(ctx)); err != nil {
		return history.Report{}, r.dir, err
	}
	report := history.Check(&r.history)
	if report.Sent == 0 {
		return report, r.dir, errors.New("nothing was sent")
	}
	if p.Stuck && report.Stuck == 0 && report.Violations() == 0 {
		return report, r.dir, errors.New("no record stayed stuck with one worker")
	}
	if report.Violations() == 0 && !keep {
		return report, "", os.RemoveAll(r.dir)
	}
	return report, r.dir, save(r.dir, saved{p, &r.history})
}

func (r *run) carryOut(ctx context.Context) error {
	file, err := os.Create(filepath.Join(r.dir, "faults.log"))
	if err != nil {
		return err
	}
	defer file.Close()
	r.timeline = log.New(file, "", 0)
	if err := r.prepare(ctx); err != nil {
		return err
	}
	defer r.observer.close()
	defer r.clearSeats()
	if r.Workload.Operated {
		if r.operator, err = newOperator(r.plan, r.group.kafka); err != nil {
			return err
		}
		defer r.operator.close()
	}
	starting, started := context.WithTimeout(ctx, patience)
	defer started()
	if err := r.fillSeats(starting); err != nil {
		return err
	}
	if err := r.observer.moving(starting); err != nil {
		return fmt.Errorf("the work never began: %w", err)
	}
	if err := r.injectFaults(ctx); err != nil {
		return err
	}
	stopAll(r.producers)
	r.drain(ctx)
	if r.Workload.dedup() {
		// With a store, a burst takes more goroutines than an idle worker may have. They end within four seconds.
		_ = backoff.Sleep(ctx, 5*time.Second)
	}
	stopAll(r.workers)

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return r.observer.finish(ctx, &r.history)
}

func (r *run) prepare(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := r.servers.tellPrimaries(ctx, r.Workload.Redis, "FLUSHALL"); err != nil {
		return err
	}
	if at := r.servers.endpoints[r.Workload.Redis]; r.Workload.Queues > 0 {
		r.observer, err = observeQueues(ctx, r.plan, at)
	} else {
		r.group, err = observeKafka(ctx, r.plan, at, r.clock)
		if r.observer = r.group; err == nil && r.Workload.Ledger {
			r.observer, err = observeLedger(ctx, r.group, at)
		} else if err == nil && r.Workload.Parking {
			r.observer, err = observeParking(r.group)
		}
	}
	return err
}

func (r *run) fillSeats(ctx context.Context) error {
	const workers = 3
	newSeat := func(name string, producer bool) *seat {
		return &seat{run: r, name: name, producer: producer, at: r.servers.endpoints[r.Workload.Redis]}
	}
	r.spare = newSeat("spare", false)
	for i := range workers {
		r.workers = append(r.workers, newSeat(fmt.Sprint("worker-", i), false))
	}
	for i := range producers {
		r.producers = append(r.producers, newSeat(fmt.Sprint("producer-", i), true))
	}
	stores := r.servers.redis[r.Workload.Redis].Addrs()
	if r.Workload.Ledger && r.servers.database != nil {
		stores = append(stores, r.servers.database.Addr)
	}
	err := errors.Join(r.workers[0].addProxies(stores), r.producers[0].addProxies(stores))
	if err := errors.Join(err, startAll(r.workers)); err != nil {
		return err
	}
	// Once the workers have started at the latest offset of an empty topic, they may skip
	// nothing. A client that cannot use KIP-848 falls back in silence, which this finds too.
	if r.Workload.Latest || r.Workload.KIP848 {
		if err := r.group.awaitMembers(ctx, workers); err != nil {
			return fmt.Errorf("the workers never formed their group: %w", err)
		}
	}
	return startAll(r.producers)
}

func startAll(seats []*seat) (err error) {
	for _, s := range seats {
		err = errors.Join(err, s.start())
	}
	return err
}

func (r *run) clearSeats() {
	for _, s := range slices.Concat(r.workers, r.producers, []*seat{r.spare}) {
		s.kill()
		for _, p := range slices.Concat(s.toKafka, s.toStore) {
			p.Close()
		}
	}
	r.children.Wait()
}

func stopAll(seats []*seat) {
	var stops sync.WaitGroup
	for _, s := range seats {
		stops.Go(s.stop)
	}
	stops.Wait()
}

// drain waits until the backlog is gone, or has not shrunk for longer than a recovery may take.
func (r *run) drain(ctx context.Context) {
	least, shrank := int64(math.MaxInt64), time.Now()
	for time.Since(shrank) < r.rules().Recovery && backoff.Sleep(ctx, 100*time.Millisecond) == nil {
		switch n, err := r.observer.backlog(ctx); {
		case err != nil:
		case n == 0:
			r.record(func(h *history.History) { h.Drained = r.clock.now() })
			return
		case n < least:
			least, shrank = n, time.Now()
		}
	}
}

func (r *run) record(change func(*history.History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.history)
}

func (r *run) newProcess() (id int32) {
	r.record(func(h *history.History) {
		id, h.Processes = int32(len(h.Processes)), append(h.Processes, history.Process{})
	})
	return id
}

// failIf ends the run over an error of the harness's own.
func (r *run) failIf(err error) {
	if err != nil {
		r.abort(err)
	}
}

// saved is what -check reads.
type saved struct {
	Plan    plan
	History *history.History
}

const historyFile = "history.gob"

func save(dir string, s saved) error {
	file, err := os.Create(filepath.Join(dir, historyFile))
	if err != nil {
		return err
	}
	return errors.Join(gob.NewEncoder(file).Encode(s), file.Close())
}

func load(dir string) (s saved, err error) {
	file, err := os.Open(filepath.Join(dir, historyFile))
	if err != nil {
		return s, err
	}
	defer file.Close()
	if err := gob.NewDecoder(bufio.NewReader(file)).Decode(&s); err != nil {
		return s, fmt.Errorf("%s is not a history: %w", file.Name(), err)
	}
	return s, nil
}

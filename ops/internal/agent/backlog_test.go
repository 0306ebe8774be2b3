package agent_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/exchange"
	"github.com/sluice/sluice/internal/control"
	"github.com/sluice/sluice/internal/testing/testkit"
	"github.com/sluice/sluice/outbox"
)

func TestAWorkerReportsItsQueueAndRedrivesIt(t *testing.T) {
	r := newRig(t)
	namespace := r.env.Name("queues")
	r.part = control.ID{Kind: control.Worker, Name: namespace + "/jobs"}
	broker, err := exchange.New(r.env.Redis, exchange.Config{Namespace: namespace, Logger: r.env.Kafka.Logger})
	require.NoError(t, err)
	_, err = broker.CreateQueue(r.ctx, exchange.QueueConfig{Name: "dead"})
	require.NoError(t, err)
	jobs, err := broker.CreateQueue(r.ctx, exchange.QueueConfig{Name: "jobs", DeadQueue: "dead", MaxBatch: 1})
	require.NoError(t, err)
	require.NoError(t, jobs.Send(r.ctx, exchange.Message{Body: []byte("dies")}, exchange.Message{Body: []byte("slow")}, exchange.Message{Body: []byte("waits")}))

	var fixed atomic.Bool
	release := make(chan struct{})
	w, err := exchange.NewWorker(jobs, exchange.WorkerConfig[string]{Codec: codec.String(), Concurrency: 1, Handler: func(_ context.Context, job *exchange.Job[string]) error {
		if job.Value == "dies" && !fixed.Load() {
			return sluice.Permanent(errRefused)
		}
		<-release
		r.note(job.Value)
		return nil
	}})
	require.NoError(t, err)
	r.start("first", w)
	report := r.awaitReport("one job is dead, one runs and one waits", func(report control.Report) bool {
		b := report.Backlog // whose two queues are read in turn, so a job that dies meanwhile is in both
		return b != nil && b.Dead == 1 && b.InFlight == 1 && b.Depth == 1
	})
	assert.Equal(t, r.part, report.Part)
	assert.Equal(t, control.Backlog{Depth: 1, InFlight: 1, DeadQueue: "dead", Dead: 1, Oldest: report.Backlog.Oldest}, *report.Backlog)
	later := r.awaitReport("another report", func(next control.Report) bool { return next.At.After(report.At) })
	assert.WithinRange(t, later.Backlog.Oldest, report.At.Add(-time.Minute), report.At, "the oldest keeps the time at which it was first seen")

	fixed.Store(true)
	close(release)
	anothers := r.command(control.Command{Verb: control.Redrive, Member: "second"})
	assert.Equal(t, "messages moved back: 1", r.outcomeOf(r.command(control.Command{Verb: control.Redrive, Member: "first"})).Result)
	r.awaitHandled("dies", "slow", "waits")
	assert.Nil(t, awaitRow(r, r.journal.Commands, "the other task", func(c control.Command) bool { return c.ID == anothers.ID }).Outcome)
}

// longTasks is a part whose tasks end only with their contexts.
type longTasks struct {
	control.Socket
	id             control.ID
	began, stopped chan struct{}
}

func (p *longTasks) Describe() control.Description       { return control.Description{Part: p.id} }
func (*longTasks) Report(context.Context) control.Report { return control.Report{} }
func (*longTasks) Steer(control.Orders)                  {}
func (*longTasks) Run(context.Context) error             { return nil }

func (p *longTasks) Perform(ctx context.Context, _ control.Command) (string, bool, error) {
	close(p.began)
	<-ctx.Done()
	close(p.stopped)
	return "", true, ctx.Err()
}

func TestCancellingATaskInterruptsIt(t *testing.T) {
	r := newRig(t)
	part := &longTasks{id: r.part, began: make(chan struct{}), stopped: make(chan struct{})}
	part.Socket = control.NewSocket(part)
	r.start("first", part)
	task := r.command(control.Command{Verb: control.Redrive})
	testkit.Receive(t, part.began)
	r.withdraw(task)
	testkit.Receive(t, part.stopped)
}

func TestRelaysOfDifferentDatabasesAreApartAndDropARefusedRow(t *testing.T) {
	r := newRig(t)
	startRelay := func(member string, messages ...outbox.Message[string]) {
		pool, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "shop.db")+"?_pragma=busy_timeout(10000)&_txlock=immediate")
		require.NoError(t, err)
		t.Cleanup(func() { pool.Close() })
		db := outbox.SQLite(pool)
		require.NoError(t, outbox.Migrate(r.ctx, db, ""))
		box, err := outbox.New(db, outbox.Config[string]{Topic: r.topic, Codec: codec.String()})
		require.NoError(t, err)
		tx, err := pool.BeginTx(r.ctx, nil)
		require.NoError(t, err)
		require.NoError(t, box.Add(r.ctx, tx, messages...))
		require.NoError(t, tx.Commit())
		relay, err := outbox.NewRelay(r.env.Kafka, db, outbox.RelayConfig{})
		require.NoError(t, err)
		r.start(member, relay)
	}
	key := []byte("k")
	startRelay("shop", outbox.Message[string]{Topic: r.env.Name("missing"), Key: key, Value: "refused"}, outbox.Message[string]{Key: key, Value: "behind"})
	startRelay("bank")
	shop := r.awaitReport("a row is refused", func(report control.Report) bool { return report.Backlog != nil && len(report.Backlog.Refused) == 1 })
	bank := r.awaitReport("the other reports", func(report control.Report) bool { return report.Member == "bank" })
	assert.NotEqual(t, shop.Part, bank.Part)

	r.part = shop.Part
	drop := control.Command{Verb: control.Drop, Member: "shop", Position: control.Position{Offset: shop.Backlog.Refused[0].Row}}
	assert.Empty(t, r.outcomeOf(r.command(drop)).Error)
	assert.Equal(t, "behind", string(testkit.Read(t, r.env, r.topic, 1)[0].Value))
	assert.NotEmpty(t, r.outcomeOf(r.command(drop)).Error)
}

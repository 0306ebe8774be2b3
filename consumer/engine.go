package consumer

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/schedule"
	"github.com/sluice/sluice/internal/track"
)

// engine is a Consumer's state. A record passes through these files:
//
//	fetch.go     the poller copies records into chunks and adds them to lanes
//	dispatch.go  a worker (pool.go) gets a run of records from the ready lanes
//	typed.go     it decodes them (decode.go), claims their ids (claims.go) and calls the handler (handle.go)
//	settle.go    it marks ids done, finishes or retries records, and returns the lanes
//	route.go     the router goroutine writes the records that were given up on
//	commit.go    the committer writes each partition's finished prefix to Kafka
//
// One mutex guards all shared state. It is taken once per run and per chunk, and
// is never held across I/O, a handler, a codec or the logger. The methods that need it
// say "Locked" in their comments.
type engine struct {
	settings
	typed  stage
	logger *slog.Logger

	life  context.Context // ends when Run returns
	owned sync.WaitGroup  // the router, the workers and their helpers

	// These change only while there is no client, and so no partition.
	client  *kgo.Client
	session time.Duration // the group's session timeout
	starts  startOffsets

	// Before this moment, the group surely has not given our partitions away.
	// It is written under mu.
	memberUntil moment

	poll       pollGate
	roomFreed  signal
	sizer      fetchSizer
	reuse      reuse
	commitTurn chan struct{} // holds a token while a commit is being made
	commitSoon signal
	routeSoon  signal

	mu         sync.Mutex
	phase      phase
	partitions map[topicPartition]*partition
	lanes      schedule.Scheduler[*chunk]
	budget     budget
	pool       pool
	pace       pace
	routing    []*routing
	skips      map[sluice.Position]bool
	counts     Counts
	notes      []slog.Record // written by unlock

	// Reasons for which no record starts.
	paused       bool
	outage       backoff.Outage
	storeRetries int // calls of the dedup store that are being retried
	rateAt       time.Time
	short        shortBatch

	streak backoff.Streak

	alarm   *time.Timer
	alarmAt time.Time // zero while the alarm is not set
	watchAt time.Time // when the long runs are next looked at

	abortCommit   context.CancelFunc
	metadataLimit int
	faults        faults
}

type phase int

const (
	starting phase = iota
	running
	stopping
	stopped
)

type topicPartition struct {
	topic  string
	number int32
}

// partition is one assignment of a partition to this member. If the partition
// goes away and comes back it gets a new one, so late results move no offset.
type partition struct {
	topicPartition
	returned bool // it is of a retry or replay topic, whose headers are trusted

	queue    *schedule.Queue[*chunk]
	tracker  *track.Tracker[*chunk]
	troubles map[int64]*trouble // by seq; only records that have failed or waited
	skips    map[int64]bool     // by offset

	nextSeq int64
	reached int64 // just past the highest seq given to a worker
	taken   int   // lanes that workers hold
	bytes   int

	log       track.Log
	fetched   bool // a record has arrived
	committed commit
	end       int64 // of the log, when last seen
	fetchErr  error

	doubt    int // duplicates to go, with none handled first, until a reset is suspected
	draining bool
	obsolete bool // its topic is gone, so it has nothing to commit
	dropped  bool
}

func (p topicPartition) String() string { return fmt.Sprintf("%s/%d", p.topic, p.number) }

func (p *partition) at(offset int64) sluice.Position {
	return sluice.Position{Topic: p.topic, Partition: p.number, Offset: offset}
}

func newEngine(s settings, logger *slog.Logger) *engine {
	fetchBytes := s.buffer / 4
	return &engine{
		settings:      s,
		logger:        logger,
		sizer:         fetchSizer{target: int64(fetchBytes)},
		reuse:         reuse{recordPool{fetchBytes: fetchBytes}, inflatePool{fetchBytes: fetchBytes}},
		commitTurn:    make(chan struct{}, 1),
		commitSoon:    make(signal, 1),
		roomFreed:     make(signal, 1),
		routeSoon:     make(signal, 1),
		partitions:    map[topicPartition]*partition{},
		skips:         map[sluice.Position]bool{},
		budget:        budget{limit: s.buffer, full: map[*partition]bool{}},
		pace:          pace{cost: runTime},
		outage:        backoff.Outage{Policy: s.backoff},
		metadataLimit: track.MaxMetadata,
		abortCommit:   func() {},
		faults:        faults{group: errNotJoined},
	}
}

// note logs an event once the lock is released. Locked.
func (e *engine) note(level slog.Level, event string, attrs ...slog.Attr) {
	entry := slog.NewRecord(time.Now(), level, event, 0)
	entry.AddAttrs(attrs...)
	e.notes = append(e.notes, entry)
}

// unlock releases mu, and then writes what was noted under it.
func (e *engine) unlock() {
	notes := e.notes
	e.notes = nil
	e.mu.Unlock()
	for _, entry := range notes {
		if handler := e.logger.Handler(); handler.Enabled(context.Background(), entry.Level) {
			_ = handler.Handle(context.Background(), entry) // as slog.Logger does
		}
	}
}

func cause(err error) slog.Attr { return slog.Any("error", err) }

// moment is a time that can be read without a lock. Its zero value is long past.
type moment struct{ sinceEpoch atomic.Int64 }

var epoch = time.Now()

func (m *moment) set(t time.Time) { m.sinceEpoch.Store(int64(t.Sub(epoch))) }
func (m *moment) get() time.Time  { return epoch.Add(time.Duration(m.sinceEpoch.Load())) }

// signal wakes a goroutine. Sends that it has not yet seen count as one.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

package outbox_test

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/testing/pgtest"
	"github.com/sluice/sluice/internal/testing/testkit"
	"github.com/sluice/sluice/outbox"
	"github.com/sluice/sluice/sluicetest"
)

// spy sees the statements of a pool.
type spy struct {
	mu         sync.Mutex
	statements []string
	from       int64 // where the relay last began to read
	reads      int
}

func (s *spy) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.statements, query.SQL) {
		s.statements = append(s.statements, query.SQL)
	}
	if strings.Contains(query.SQL, "WHERE position > $1") {
		s.from, s.reads = query.Args[0].(int64), s.reads+1
	}
	return ctx
}

func (*spy) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (s *spy) await(t testing.TB, what string, reached func() bool) {
	t.Helper()
	testkit.Eventually(t, what, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return reached()
	})
}

func (s *spy) saw(text string) bool { return strings.Contains(strings.Join(s.statements, "\n"), text) }

func spiedRig(t *testing.T) (*rig, *spy) {
	t.Parallel()
	s := new(spy)
	pool := newPool(t, pgtest.URL(t), func(c *pgxpool.Config) { c.ConnConfig.Tracer = s })
	return newRig(t, newBackend(t, outbox.Pgx(pool)), sluicetest.New(t)), s
}

// flood adds enough rows that the relay wants to skip them once they are deleted.
func (r *rig) flood() { r.add(make([]message, floodRows)...) }

const floodRows = 1100

func TestARowThatCommitsAfterLaterNumbersIsNeitherLostNorOvertaken(t *testing.T) {
	r, spy := spiedRig(t)
	slow := r.stage(keyed("a1")...)
	r.exec(slow, "SET CONSTRAINTS ALL IMMEDIATE") // it has its number, like one whose commit takes long
	r.flood()
	relay := r.start(outbox.RelayConfig{})
	r.awaitBacklog(relay, 0, 0)
	spy.await(t, "a look at the locks", func() bool { return spy.saw("pg_locks") })
	reads := -1
	spy.await(t, "further reads", func() bool {
		if reads < 0 {
			reads = spy.reads
		}
		relay.Wake()
		return spy.reads > reads+50
	})
	require.NoError(t, slow.commit())
	r.put("a2")
	require.Equal(t, []string{"a1", "a2"}, valuesOf(r.read(floodRows + 2)[floodRows:]))
	require.NotContains(t, r.log.String(), "database_failing")
}

func TestAnOpenTransactionHoldsUpNoOtherRow(t *testing.T) {
	r := postgresRig(t)
	open := r.stage(keyed("a2")...)
	r.start(outbox.RelayConfig{})
	r.put("a1")
	r.expect("a1")
	require.NoError(t, open.commit())
	r.expect("a1 a2")
}

func TestRowsArePublishedAfterARestoreSetsTheNumbersBack(t *testing.T) {
	r, spy := spiedRig(t)
	r.flood()
	relay := r.start(outbox.RelayConfig{})
	r.awaitBacklog(relay, 0, 0)
	spy.await(t, "deleted rows being skipped", func() bool { return spy.from >= floodRows })
	r.exec(r, "TRUNCATE sluice_outbox RESTART IDENTITY")
	r.put("a1", "a2")
	require.Equal(t, []string{"a1", "a2"}, valuesOf(r.read(floodRows + 2)[floodRows:]))
}

func TestPollsSkipTheDeletedRowsThatAnOldSnapshotKeeps(t *testing.T) {
	r, spy := spiedRig(t)
	r.exec(r.begin(sql.LevelRepeatableRead), "SELECT count(*), pg_current_xact_id() FROM sluice_outbox")
	r.stage(keyed("a1")...) // nor does a writer that stays open keep them in the way
	r.start(outbox.RelayConfig{})
	for range 2 {
		last := r.number("SELECT nextval(pg_get_serial_sequence('sluice_outbox', 'position'))")
		r.flood()
		spy.await(t, "deleted rows being skipped", func() bool { return spy.from >= last+floodRows })
	}
}

func TestPlansMadeForAnEmptyTableNeverScanAFullOne(t *testing.T) {
	t.Parallel()
	url := pgtest.URL(t)
	pool := newPool(t, url+"&plan_cache_mode=force_generic_plan")
	r := newRig(t, newBackend(t, outbox.Pgx(pool)), sluicetest.New(t))
	r.exec(r, "ALTER TABLE sluice_outbox SET (autovacuum_enabled = off)")
	r.exec(r, "VACUUM ANALYZE sluice_outbox")
	relay := r.lead(outbox.RelayConfig{})
	r.put("first")
	r.expect("first")
	r.flood()
	testkit.Eventually(t, "all being published", func() bool { return relay.Stats().Published == floodRows+1 })
	relay.stop()
	pool.Close() // sessions report their counts as they end

	r.backend = onPgx(t, url)
	const counts = " FROM pg_stat_user_tables WHERE relid = 'sluice_outbox'::regclass"
	testkit.Eventually(t, "the counts", func() bool { return r.number("SELECT least(n_tup_ins, n_tup_del)"+counts) == floodRows+1 })
	require.Zero(t, r.number("SELECT seq_tup_read"+counts))
}

// NOTIFY would slow every writer, PgBouncer carries neither LISTEN nor a session's lock, and a slot can fill the disk.
func TestItUsesNoNotificationSessionLockOrReplicationSlot(t *testing.T) {
	r, spy := spiedRig(t)
	relay := r.start(outbox.RelayConfig{})
	r.put("a1")
	r.awaitBacklog(relay, 0, 0)
	relay.stop()
	all := strings.ToLower(strings.Join(spy.statements, "\n"))
	require.Contains(t, all, "create constraint trigger")
	require.NotRegexp(t, "notify|listen|advisory_lock|replication|publication", all)
}

func TestWakeCutsThePauseShort(t *testing.T) {
	r, spy := spiedRig(t)
	relay := r.lead(outbox.RelayConfig{PollInterval: time.Hour})
	// Left alone, it pauses ever longer, and would not read this often in a day.
	spy.await(t, "many reads", func() bool {
		relay.Wake()
		return spy.reads > 200
	})
}

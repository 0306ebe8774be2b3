package outbox_test

import (
	"crypto/rand"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/codec"
	"github.com/sluice/sluice/internal/testing/testkit"
	"github.com/sluice/sluice/outbox"
)

func (r *rig) staged() int64 { return r.number("SELECT count(*) FROM sluice_outbox_staged") }

func (r *rig) awaitSwept() {
	r.Helper()
	testkit.Eventually(r, "the sweep", func() bool { return r.staged() == 0 })
}

func TestTheSweepTakesEveryCopiedRowAndNoneOfAnOpenTransaction(t *testing.T) {
	r := postgresRig(t)
	open := r.stage(keyed("a2")...)
	r.put("a1")
	r.exec(r, "INSERT INTO sluice_outbox_staged SELECT 'filler', repeat('x', 900)::bytea FROM generate_series(1, 1000)")
	r.exec(r, "DELETE FROM sluice_outbox WHERE topic = 'filler'")
	require.Greater(t, r.number("SELECT pg_relation_size('sluice_outbox_staged') / 8192"), int64(100), "which takes several steps")

	r.start(outbox.RelayConfig{})
	r.awaitSwept()
	require.NoError(t, open.commit())
	r.expect("a1 a2")
	r.awaitSwept()
}

func TestALargeMessageOutlivesItsStagedCopy(t *testing.T) {
	r := postgresRig(t)
	var value []byte
	for len(value) < 500_000 { // which PostgreSQL stores outside its row
		value = append(value, rand.Text()...)
	}
	r.add(message{Value: string(value)})
	r.exec(r, "TRUNCATE sluice_outbox_staged") // as a crash of the server does
	r.start(outbox.RelayConfig{})
	require.Equal(t, value, r.read(1)[0].Value)
}

func TestMessagesThatASavepointTookBackAreNotPublished(t *testing.T) {
	r := postgresRig(t)
	tx := r.stage(keyed("a1")...)
	r.exec(tx, "SAVEPOINT s")
	require.NoError(t, tx.add(keyed("a-taken-back")...))
	r.exec(tx, "SET CONSTRAINTS ALL IMMEDIATE") // a1 is copied, and must be copied again
	r.exec(tx, "ROLLBACK TO s")
	require.NoError(t, tx.add(keyed("a2")...))
	require.NoError(t, tx.commit())
	r.awaitBacklog(r.start(outbox.RelayConfig{}), 0, 0)
	r.expect("a1 a2")
}

func TestASessionThatTurnsTriggersOffStillPublishes(t *testing.T) {
	r := postgresRig(t)
	tx := r.begin(sql.LevelDefault)
	r.exec(tx, "SET LOCAL session_replication_role = replica")
	require.NoError(t, tx.add(keyed("a1")...))
	require.NoError(t, tx.commit())
	r.start(outbox.RelayConfig{})
	r.expect("a1")
}

func TestATableOfTheSameNameEarlierInTheSearchPathGetsNoMessage(t *testing.T) {
	r := postgresRig(t)
	tx := r.stage(keyed("a1")...)
	r.exec(tx, `DO $$DECLARE other text := current_schema() || '_other'; BEGIN
		EXECUTE format('CREATE SCHEMA %I CREATE TABLE sluice_outbox (topic text, record bytea)', other);
		PERFORM set_config('search_path', other || ', ' || current_schema(), true); END$$`)
	require.NoError(t, tx.commit())
	r.exec(r, "DO $$BEGIN EXECUTE format('DROP SCHEMA %I CASCADE', current_schema() || '_other'); END$$")
	r.start(outbox.RelayConfig{})
	r.expect("a1")
}

func TestADisabledTriggerIsLoudAndWhatItMissedIsNotSwept(t *testing.T) {
	r := postgresRig(t)
	relay := r.lead(outbox.RelayConfig{})
	loader := r.begin(sql.LevelDefault) // as a loader of test data does it
	r.exec(loader, "ALTER TABLE sluice_outbox_staged DISABLE TRIGGER ALL")
	require.NoError(t, loader.add(keyed("a1")...))
	r.exec(loader, "ALTER TABLE sluice_outbox_staged ENABLE TRIGGER ALL")
	testkit.Eventually(t, "a sweep that waits for the loader", func() bool {
		return r.number("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'sluice_outbox_staged'::regclass") > 0
	})
	require.NoError(t, loader.commit())

	const cause = "not set to ENABLE ALWAYS"
	_, err := r.open(outbox.Config[string]{Codec: codec.String()})
	require.ErrorIs(t, err, outbox.ErrSchema)
	require.ErrorContains(t, err, cause)
	testkit.Eventually(t, "the problem", func() bool { return len(relay.Health().Problems) > 0 })
	require.ErrorContains(t, relay.Health().Problems[0].Cause, cause)
	require.Contains(t, r.log.String(), cause)

	// This is the repair that the manual gives.
	repair := r.begin(sql.LevelDefault)
	r.exec(repair, "ALTER TABLE sluice_outbox_staged ENABLE ALWAYS TRIGGER sluice_outbox_enqueue")
	r.exec(repair, "INSERT INTO sluice_outbox (topic, record) SELECT topic, record FROM sluice_outbox_staged")
	require.NoError(t, repair.commit())
	r.expect("a1")
	testkit.Eventually(t, "health", func() bool { return len(relay.Health().Problems) == 0 })
}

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
	// This makes the table longer than one step of the sweep.
	r.exec(r, "ALTER TABLE sluice_outbox_staged SET (fillfactor = 10)")
	r.exec(r, "INSERT INTO sluice_outbox_staged SELECT 'filler', repeat('x', 900)::bytea FROM generate_series(1, 2500)")
	r.exec(r, "DELETE FROM sluice_outbox WHERE topic = 'filler'")
	require.Greater(t, r.number("SELECT pg_relation_size('sluice_outbox_staged') / 8192"), int64(2048))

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

func TestADisabledTriggerIsLoudAndNothingIsSweptMeanwhile(t *testing.T) {
	r := postgresRig(t)
	relay := r.lead(outbox.RelayConfig{})
	r.exec(r, "ALTER TABLE sluice_outbox_staged DISABLE TRIGGER ALL")
	_, err := r.open(outbox.Config[string]{Codec: codec.String()})
	require.ErrorIs(t, err, outbox.ErrSchema)
	require.ErrorContains(t, err, "missing or disabled")

	r.put("a1")
	testkit.Eventually(t, "the problem", func() bool { return len(relay.Health().Problems) > 0 })
	require.ErrorContains(t, relay.Health().Problems[0].Cause, "missing or disabled")
	require.Contains(t, r.log.String(), "missing or disabled")

	// This is the repair that the manual gives.
	repair := r.begin(sql.LevelDefault)
	r.exec(repair, "ALTER TABLE sluice_outbox_staged ENABLE ALWAYS TRIGGER sluice_outbox_enqueue")
	r.exec(repair, "INSERT INTO sluice_outbox (topic, record) SELECT topic, record FROM sluice_outbox_staged")
	require.NoError(t, repair.commit())
	r.expect("a1")
	testkit.Eventually(t, "health", func() bool { return len(relay.Health().Problems) == 0 })
}
